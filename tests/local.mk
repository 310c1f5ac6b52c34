TEST_EXTENSIONS = .sh
AM_TESTS_ENVIRONMENT = export top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
	PATH='$(abs_top_builddir)/bin':"$$PATH" FANWIRE_DEVICES=lo;
EXTRA_DIST += tests/tools

if HAVE_CMOCKA
check_LTLIBRARIES += tests/system/libjob.la
tests_system_libjob_la_SOURCES = tests/system/job.c tests/system/job.h
tests_system_libjob_la_LIBADD = libfanwire.la $(CMOCKA_LIBS)

# Programs of one source file each, which use the public API between real processes.
SYSTEM_TESTS = tests/system/access tests/system/faults tests/system/huge tests/system/multicast
LDADD = tests/system/libjob.la libfanwire.la $(CMOCKA_LIBS)
check_PROGRAMS += $(SYSTEM_TESTS)
TESTS += $(SYSTEM_TESTS)
endif
