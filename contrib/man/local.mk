EXTRA_DIST += contrib/man/pages.py

# The pages are named after the calls, so make knows only the first.
man/man1/fanwire.1: contrib/man/pages.py docs/options.md $(pkginclude_HEADERS) \
		$(bin_fanwire_SOURCES) contrib/cli/cast/cast.c tests/conformance/main.c
	$(AM_V_GEN)rm -rf man && $(PYTHON) $(srcdir)/contrib/man/pages.py man $(srcdir) man $(VERSION)
noinst_DATA = man/man1/fanwire.1

install-data-local: man/man1/fanwire.1
	for section in man1 man3; do \
		$(MKDIR_P) '$(DESTDIR)$(mandir)'/$$section && \
		$(INSTALL_DATA) man/$$section/* '$(DESTDIR)$(mandir)'/$$section || exit; \
	done

uninstall-local:
	for page in man/*/*; do rm -f '$(DESTDIR)$(mandir)'/$${page#man/}; done
