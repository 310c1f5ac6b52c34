/*
 * Fanwire: multicast and one-sided access over whatever fabric is there.
 *
 * Threads. Any thread may make any call on a context, its groups and its regions, except that
 * nothing may run beside or after the call that ends the thing it uses. A config is for one thread
 * at a time.
 *
 * Callbacks. A context runs its callbacks one at a time, in order, with no lock held: on its own
 * thread or inside a call that waits or makes progress. They may call anything but fanwire_close,
 * fanwire_wait and a drain without `done`. Pointers passed to a callback last until it returns.
 *
 * Structs that start with `size` are set to their sizeof by whoever fills them in, and zero
 * elsewhere means the default. An older library refuses one that sets a field which it does not
 * know.
 */
#ifndef FANWIRE_FANWIRE_H
#define FANWIRE_FANWIRE_H

#include <fanwire/api.h>
#include <fanwire/context.h>
#include <fanwire/endpoint.h>
#include <fanwire/group.h>
#include <fanwire/region.h>

#endif
