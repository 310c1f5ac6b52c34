TEST_EXTENSIONS = .sh
AM_TESTS_ENVIRONMENT = export top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
	PATH='$(abs_top_builddir)/bin':"$$PATH" FANWIRE_DEVICES=lo;
