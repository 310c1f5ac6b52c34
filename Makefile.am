ACLOCAL_AMFLAGS = -I contrib/m4

AM_CPPFLAGS = -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I$(srcdir)/core/include -I$(srcdir)
AM_CFLAGS = -std=gnu23 -pthread -fvisibility=hidden -fno-plt -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wformat=2 -Wno-format-truncation -Wvla \
	$(WERROR) $(SANITIZE)

plugindir = $(libdir)/fanwire
MODULE_FLAGS = -module -avoid-version -shared

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
plugin_LTLIBRARIES =
TESTS =
# These take longest, so they start first. With a sanitizer, an emulated processor is too slow.
GUEST_TESTS =
if !SANITIZED
TESTS += $(GUEST_TESTS)
endif
EXTRA_DIST = autogen.sh .clang-format .clang-tidy tests/.clang-tidy README.md CHANGELOG.md docs

include core/local.mk
include components/local.mk
include plugins/tcp/local.mk
include plugins/shm/local.mk
include plugins/ibverbs/local.mk
include plugins/libfabric/local.mk
include plugins/ucx/local.mk
include contrib/local.mk
include contrib/cli/cast/local.mk
include contrib/man/local.mk
include contrib/python/local.mk
include contrib/mpi/local.mk
include tests/local.mk
include tests/conformance/local.mk
include tests/mpi/local.mk
include tests/sim/local.mk
include tests/launchers/local.mk
include tests/fuzz/local.mk

# The library looks for plugins in fanwire/ beside itself, in the build tree too.
all-local:
	@$(MKDIR_P) .libs && rm -f .libs/fanwire && $(LN_S) ../plugins/.libs .libs/fanwire

clean-local:
	rm -rf .libs/fanwire man
