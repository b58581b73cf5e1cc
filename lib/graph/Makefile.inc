lib_libinternal_la_SOURCES += lib/graph/access.c lib/graph/access.h
lib_libinternal_la_SOURCES += \
	lib/graph/budget.c lib/graph/budget.h \
	lib/graph/dim.c lib/graph/dim.h \
	lib/graph/dim_text.c lib/graph/expression.h \
	lib/graph/element.c lib/graph/element.h \
	lib/graph/encoding.c lib/graph/encoding.h \
	lib/graph/evaluate.c lib/graph/evaluate.h \
	lib/graph/graph.c lib/graph/graph.h \
	lib/graph/noise.h \
	lib/graph/fraction.c lib/graph/fraction.h \
	lib/graph/halves.c lib/graph/halves.h \
	lib/graph/op.c lib/graph/op.h \
	lib/graph/ops/family.h \
	lib/graph/ops/generate.c \
	lib/graph/ops/index.c \
	lib/graph/ops/map.c \
	lib/graph/ops/matmul.c \
	lib/graph/ops/move.c \
	lib/graph/ops/order.c \
	lib/graph/ops/recur.c \
	lib/graph/ops/reduce.c \
	lib/graph/ops/select.c \
	lib/graph/ops/strided.c \
	lib/graph/ops/view.c \
	lib/graph/ops/window.c \
	lib/graph/recurrence.h \
	lib/graph/sample.c lib/graph/sample.h \
	lib/graph/set.c \
	lib/graph/sizes.c lib/graph/sizes.h \
	lib/graph/symbolic.c lib/graph/symbolic.h \
	lib/graph/type.c lib/graph/type.h \
	lib/graph/undecoded.c lib/graph/undecoded.h

check_PROGRAMS += tests/graph/access tests/graph/dim
check_PROGRAMS += tests/graph/graph
check_PROGRAMS += tests/graph/reference
