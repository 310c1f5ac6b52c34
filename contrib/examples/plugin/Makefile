# Builds the example transport against an installed Fanwire. A plugin does not link libfanwire.
CFLAGS ?= -O2 -g -Wall -Wextra
plugindir ?= $(shell pkg-config --variable=plugindir fanwire)

libfanwire_example.so: example.c
	$(CC) -std=gnu23 $(CFLAGS) $(shell pkg-config --cflags fanwire) -shared -fPIC -fvisibility=hidden \
		$(LDFLAGS) -o $@ $<

check: libfanwire_example.so
	fanwire-conformance ./$<

install: libfanwire_example.so
	install -D -t $(DESTDIR)$(plugindir) $<

clean:
	rm -f libfanwire_example.so

.PHONY: check install clean
