components_libcomponents_la_SOURCES += \
	components/multicast/api.c components/multicast/api.h components/multicast/broadcast.c \
	components/multicast/command.c components/multicast/command.h \
	components/multicast/dispatch.c components/multicast/engine.c components/multicast/epoch.c \
	components/multicast/feed.c components/multicast/form.c components/multicast/form.h \
	components/multicast/group.c components/multicast/group.h components/multicast/hear.c \
	components/multicast/intake.c components/multicast/laggard.c components/multicast/layout.c \
	components/multicast/layout.h components/multicast/letter.c components/multicast/lineup.c \
	components/multicast/lineup.h components/multicast/news.c components/multicast/object.c \
	components/multicast/object.h components/multicast/pace.c components/multicast/plan.c \
	components/multicast/plan.h components/multicast/protocol.h components/multicast/put.c \
	components/multicast/ring.c components/multicast/schedule.c components/multicast/schedule.h \
	components/multicast/stream.c components/multicast/stream.h components/multicast/tell.c \
	components/multicast/trial.c components/multicast/verdict.c components/multicast/view.c components/multicast/watch.c
