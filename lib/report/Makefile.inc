lib_libinternal_la_SOURCES += \
	lib/report/diagram.c lib/report/diagram.h \
	lib/report/drawing.c lib/report/drawing.h \
	lib/report/egraph.c lib/report/egraph.h \
	lib/report/format.c lib/report/format.h \
	lib/report/input_diagram.c \
	lib/report/json.c lib/report/json.h \
	lib/report/outline.c lib/report/outline.h \
	lib/report/pieces.c \
	lib/report/plan_diagram.c \
	lib/report/report.c lib/report/report.h \
	lib/report/saved.c lib/report/saved.h \
	lib/report/step.c lib/report/step.h \
	lib/report/summary.c \
	lib/report/timings.c

if GRAPHVIZ
lib_libinternal_la_SOURCES += lib/report/dot_cgraph.c
else
lib_libinternal_la_SOURCES += lib/report/dot_none.c
endif
