bin_PROGRAMS += tools/graphopt
tools_graphopt_LDADD = lib/libinternal.la
tools_graphopt_LDFLAGS = -no-pie -Wl,--warn-unresolved-symbols
tools_graphopt_SOURCES = \
	tools/command/bench.c tools/command/bench.h \
	tools/command/calibrate.c \
	tools/command/check.c \
	tools/command/devices.c \
	tools/command/diagrams.c \
	tools/command/diff.c \
	tools/command/export.c \
	tools/command/gate.c \
	tools/command/help.c \
	tools/command/main.c \
	tools/command/ops.c \
	tools/command/options.c tools/command/options.h \
	tools/command/plan.c \
	tools/command/plot.c \
	tools/command/profile.c \
	tools/command/rows.c \
	tools/command/rules.c \
	tools/command/run.c \
	tools/command/subject.c tools/command/subject.h \
	tools/command/table.c \
	tools/command/terminal.c \
	tools/command/timing.c tools/command/timing.h \
	tools/command/yardstick.c \
	tools/command/command.h

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = tools/completion/graphopt
dist_man_MANS = doc/graphopt.1
