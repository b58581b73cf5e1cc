lib_libinternal_la_SOURCES += \
	lib/backends/cpu/cost/machine.c lib/backends/cpu/cost/machine.h \
	lib/backends/cpu/cost/price.c lib/backends/cpu/cost/price.h \
	lib/backends/cpu/cost/terms.h
