lib_libinternal_la_SOURCES += \
	lib/backends/cpu/calibrate/calibrate.c \
	lib/backends/cpu/calibrate/hardware.c \
	lib/backends/cpu/calibrate/probes.c \
	lib/backends/cpu/calibrate/rig.h

cpu_isa_sources += lib/backends/cpu/calibrate/stress.c lib/backends/cpu/calibrate/stress.h
