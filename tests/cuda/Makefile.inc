check_PROGRAMS += tests/cuda/planning
tests_cuda_planning_CPPFLAGS = $(AM_CPPFLAGS) -DDATA_FOLDER='"$(abs_srcdir)/tests/cuda/data"'
EXTRA_DIST += tests/cuda/data/version1-without-libraries.json
EXTRA_DIST += $(cuda_driver_double) tests/cuda/doubles/builtins.cuh tests/cuda/doubles/blas.c \
	$(cuda_dnn_double) tests/cuda/doubles/elements.h tests/cuda/doubles/nvrtc.c tests/cuda/networks.h \
	tests/cuda/kit/run tests/cuda/kit/race.py
EXTRA_DIST += tests/cuda/kit/entrants.py

cuda_dnn_double = tests/cuda/doubles/dnn.c tests/cuda/doubles/dnn.h \
	tests/cuda/doubles/dnn_attention.c

# It takes the place of the runtime, so that every build tests what one without the toolkit says.
check_PROGRAMS += tests/cuda/absent
tests_cuda_absent_SOURCES = tests/cuda/absent.c lib/backends/cuda/absent.c
tests_cuda_absent_CPPFLAGS = $(AM_CPPFLAGS)
tests_cuda_absent_LDADD = $(API_TEST_LIBS)

cuda_driver_double = \
	tests/cuda/doubles/double.h \
	tests/cuda/doubles/driver.c tests/cuda/doubles/driver.h \
	tests/cuda/doubles/fibers.c \
	tests/cuda/doubles/graph.c \
	tests/cuda/doubles/kernel.c \
	tests/cuda/doubles/memory.c \
	tests/cuda/doubles/module.c \
	tests/cuda/doubles/stream.c

if CUDA_DOUBLES
check_LTLIBRARIES += tests/cuda/libgpu.la
tests_cuda_libgpu_la_SOURCES = \
	tests/cuda/cases.c tests/cuda/cases.h \
	tests/cuda/gpu.c tests/cuda/gpu.h \
	tests/cuda/listing.c tests/cuda/listing.h \
	tests/cuda/products.c \
	tests/cuda/quantised.c

cuda_tests = tests/cuda/kernels tests/cuda/libraries tests/cuda/models tests/cuda/runtime \
	tests/cuda/sessions tests/cuda/spills tests/cuda/strictness
check_PROGRAMS += $(cuda_tests)

# With ASan in the process, the driver's double builds kernels with it.
cuda_test_libs = tests/cuda/libgpu.la $(LDADD)
tests_cuda_kernels_LDADD = $(cuda_test_libs)
tests_cuda_kernels_LDFLAGS = $(ASAN_LDFLAGS)
tests_cuda_libraries_LDADD = $(cuda_test_libs)
tests_cuda_libraries_LDFLAGS = $(ASAN_LDFLAGS)
tests_cuda_models_LDADD = $(cuda_test_libs)
tests_cuda_models_LDFLAGS = $(ASAN_LDFLAGS)
tests_cuda_runtime_SOURCES = tests/cuda/runtime.c tests/cuda/launches.c tests/cuda/loading.c \
	tests/cuda/subject.h
tests_cuda_runtime_LDADD = tests/cuda/libgpu.la $(API_TEST_LIBS)
$(tests_cuda_runtime_OBJECTS): | tests/cuda/paths.h
tests_cuda_sessions_LDADD = $(cuda_test_libs)
tests_cuda_sessions_LDFLAGS = $(ASAN_LDFLAGS)
tests_cuda_strictness_LDADD = $(cuda_test_libs)
tests_cuda_strictness_LDFLAGS = $(ASAN_LDFLAGS)
tests_cuda_spills_LDADD = $(cuda_test_libs)

BUILT_SOURCES += tests/cuda/paths.h
CLEANFILES += tests/cuda/paths.h tests/cuda/graphopt $(cuda_doubles)
tests/cuda/paths.h: config.status
	$(AM_V_GEN)$(MKDIR_P) $(@D) && printf '#define GO_DOUBLE_%s "%s"\n' \
	    CC '$(filter-out ccache,$(CC))' MAJOR '$(CUDA_MAJOR)' TOOLKIT '$(CUDA_LIBDIR)' \
	    LIBRARIES '$(abs_builddir)/$(cuda_libs)' FOLDER '$(abs_builddir)/tests/cuda/compiled' \
	    CUDNN '$(CUDNN_LIBRARY)' BUILTINS '$(abs_srcdir)/tests/cuda/doubles/builtins.cuh' >$@

# The doubles have the real libraries' names. They are never installed.
cuda_libs = tests/cuda/lib
cuda_doubles = $(cuda_libs)/libcuda.so.1 $(cuda_libs)/libnvrtc.so.$(CUDA_MAJOR) \
	$(cuda_libs)/libcublasLt.so.$(CUDA_MAJOR) $(cuda_libs)/libcudnn.so.9
$(tests_cuda_libgpu_la_OBJECTS) $(cuda_tests:=.$(OBJEXT)): | tests/cuda/paths.h $(cuda_doubles)
$(cuda_libs)/libcuda.so.1: $(cuda_driver_double)
$(cuda_libs)/libnvrtc.so.$(CUDA_MAJOR): tests/cuda/doubles/nvrtc.c $(cuda_libs)/libcuda.so.1
$(cuda_libs)/libcublasLt.so.$(CUDA_MAJOR): tests/cuda/doubles/blas.c $(cuda_libs)/libcuda.so.1
$(cuda_libs)/libcudnn.so.9: $(cuda_dnn_double) $(cuda_libs)/libcuda.so.1
$(cuda_libs)/libcublasLt.so.$(CUDA_MAJOR) $(cuda_libs)/libcudnn.so.9: tests/cuda/doubles/elements.h
$(cuda_doubles): tests/cuda/paths.h
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && $(COMPILE) -shared -fPIC -Wl,-soname,$(@F) -Wl,-Bsymbolic \
	    $(LDFLAGS) -o $@ $(filter %.c %.so.1,$^) -ldl -lm

# The command, on the doubles.
tests/cuda/graphopt: tools/graphopt$(EXEEXT) $(cuda_doubles)
	$(AM_V_GEN)asan=$$($(CC) -print-file-name=libasan.so); test -f "$$asan" || asan=; \
	printf '%s\n' '#!/bin/sh' \
	    'export LD_LIBRARY_PATH="$(abs_builddir)/$(cuda_libs)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"' \
	    "export LD_PRELOAD='$$asan' ASAN_OPTIONS=detect_leaks=0" \
	    'export GO_DOUBLE_OPTIMISE="$${GO_DOUBLE_OPTIMISE-1}"' \
	    'exec "$(abs_builddir)/tools/graphopt$(EXEEXT)" "$$@"' >$@ && chmod +x $@

# Every variant of every kernel, on all three architectures. `make check` takes a sample.
check-cuda: $(BUILT_SOURCES)
	GRAPHOPT_TEST_THOROUGH=1 CK_TIMEOUT_MULTIPLIER=20 $(MAKE) $(AM_MAKEFLAGS) check-TESTS \
	    check_PROGRAMS="$(cuda_tests)" TESTS="$(cuda_tests)"

# A real driver does not start under ASan, so the kit has its own copies of some tests.
cuda_kit_programs = tests/cuda/check-kernels tests/cuda/check-libraries tests/cuda/check-models \
	tests/cuda/check-sessions
EXTRA_PROGRAMS += $(cuda_kit_programs)
CLEANFILES += $(cuda_kit_programs)
tests_cuda_check_kernels_SOURCES = tests/cuda/kernels.c
tests_cuda_check_kernels_LDADD = $(cuda_test_libs)
tests_cuda_check_libraries_SOURCES = tests/cuda/libraries.c
tests_cuda_check_libraries_LDADD = $(cuda_test_libs)
tests_cuda_check_models_SOURCES = tests/cuda/models.c
tests_cuda_check_models_LDADD = $(cuda_test_libs)
tests_cuda_check_sessions_SOURCES = tests/cuda/sessions.c
tests_cuda_check_sessions_LDADD = $(cuda_test_libs)

# The kit takes along every library that its programs link, but for the C library's own. In its
# Python package, an empty library stands where a wheel has graphopt's, and leads to those.
cuda_kit_binaries = tools/graphopt$(EXEEXT) $(cuda_kit_programs)
cuda_kit_package = gpu-kit/python/graphopt
gpu-kit: $(cuda_kit_binaries) lib/libgraphopt.la
	rm -rf gpu-kit && $(MKDIR_P) gpu-kit/lib gpu-kit/python
	cp $(cuda_kit_binaries) $(srcdir)/LICENSE $(srcdir)/tests/cuda/kit/run \
	    $(srcdir)/tests/cuda/kit/*.py gpu-kit
	cp -R $(srcdir)/tools/python/graphopt gpu-kit/python && chmod -R u+w gpu-kit
	$(CC) -O2 -shared -fPIC -o $(cuda_kit_package)/torch/openmp.so $(srcdir)/tools/python/openmp.c
	$(MKDIR_P) $(cuda_kit_package)/compiled
	$(CC) -shared -o $(cuda_kit_package)/compiled/libgraphopt.so -Llib/.libs \
	    -Wl,--no-as-needed,--disable-new-dtags,-rpath,'$$ORIGIN/../../../lib' -lgraphopt
	LD_LIBRARY_PATH=lib/.libs$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} \
	    ldd $(cuda_kit_binaries) $(cuda_kit_package)/compiled/libgraphopt.so | \
	    awk '$$2 == "=>" { print $$3 }' | sort -u | \
	    grep -Ev '/(lib(c|m|dl|rt|pthread)\.so|ld-linux)' | xargs cp -L -t gpu-kit/lib
	if command -v python3 >/dev/null; then \
	    GRAPHOPT_LIBRARY= python3 -c '$(cuda_kit_probe)' $(cuda_kit_package)/_paths.py; fi
	@echo "Copy $(abs_builddir)/gpu-kit to a machine with a GPU, and start gpu-kit/run there."

# Fails unless the library loads from where the package looks for it.
cuda_kit_probe = import ctypes, runpy, sys; \
	ctypes.CDLL(str(runpy.run_path(sys.argv[1])["library"]())).graphopt_last_error
else
check_PROGRAMS += tests/cuda/skipped
UNLINTED += tests/cuda

check-cuda gpu-kit:
	@echo "$@ needs a C++17 compiler, and CUDA 12 or later with cuBLASLt and cuDNN 9" >&2; exit 1
endif

clean-local:
	rm -rf tests/cuda/compiled gpu-kit

.PHONY: check-cuda gpu-kit
