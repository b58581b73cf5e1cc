lib_libinternal_la_SOURCES += lib/backends/cpu/recurrent/recurrent.c

cpu_isa_sources += lib/backends/cpu/recurrent/cell.c lib/backends/cpu/recurrent/cell.h

check_PROGRAMS += tests/cpu/recurrent
