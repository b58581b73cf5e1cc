# `make fuzz` runs each libFuzzer target for FUZZ_SECONDS; `make fuzz-model` runs one. They are built
# apart from the library, with clang. Corpora and any failing input are kept under fuzz/.
EXTRA_DIST += tests/fuzz/fuzz.h tests/fuzz/model.c tests/fuzz/mutate.c tests/fuzz/plan.c \
	tests/fuzz/tensor.c

FUZZ_CC = clang
FUZZ_SECONDS = 1200
FUZZ_SEEDS = /usr/share/libonnx-testdata/data
# Arenas look for the macro, which older clangs do not define.
FUZZ_FLAGS = -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	-D__SANITIZE_ADDRESS__=1
FUZZ_OBJECTS = $(patsubst %.c,fuzz/%.o,lib/onnx/onnx.pb-c.c \
	$(filter lib/base/% lib/graph/% lib/onnx/%,$(filter %.c,$(lib_libinternal_la_SOURCES))))

fuzz/%.o: %.c | lib/onnx/onnx.pb-c.h
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(FUZZ_CC) -I. $(AM_CPPFLAGS) -std=c11 $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<
-include $(wildcard $(FUZZ_OBJECTS:.o=.d))

# An archive, because writing a model and calibrating each need only some of it.
FUZZ_EXPORT_OBJECTS = $(patsubst %.c,fuzz/%.o,$(filter lib/plan/% lib/rewrite/% lib/export/%, \
	$(filter %.c,$(lib_libinternal_la_SOURCES))))
-include $(wildcard $(FUZZ_EXPORT_OBJECTS:.o=.d) fuzz/tests/fuzz/*.d)
fuzz/export.a: $(FUZZ_EXPORT_OBJECTS)
	$(AM_V_GEN)rm -f $@ && $(AR) rcs $@ $^

fuzz/model: fuzz/tests/fuzz/mutate.o fuzz/export.a
fuzz/model fuzz/tensor: fuzz/%: fuzz/tests/fuzz/%.o $(FUZZ_OBJECTS)
	$(AM_V_CCLD)$(FUZZ_CC) $(FUZZ_FLAGS) -o $@ $^ $(PROTOBUF_C_LIBS) -lm

# A plan is also run, so its target has the CPU backend, for each instruction set.
FUZZ_ISAS = $(cpu_isa_libraries:lib/lib%.la=%)
FUZZ_PLAN_OBJECTS = $(patsubst %.c,fuzz/%.o,$(filter %.c, \
	$(filter lib/plan/% lib/cost/% lib/backends/cpu/%,$(lib_libinternal_la_SOURCES)) \
	$(foreach isa,$(FUZZ_ISAS),$(cpu_isa_sources:%=$(isa)/%))))
FUZZ_ISA_COMPILE = $(MKDIR_P) $(@D) && $(FUZZ_CC) -I. $(AM_CPPFLAGS) -std=c11 $(FUZZ_FLAGS) -MMD -MP \
	$(filter -D% -m%,$(lib_lib$(word 2,$(subst /, ,$@))_la_CFLAGS)) -c -o $@ $<
fuzz/avx2/%.o: %.c
	$(AM_V_CC)$(FUZZ_ISA_COMPILE)
fuzz/avx512/%.o: %.c
	$(AM_V_CC)$(FUZZ_ISA_COMPILE)
fuzz/neon/%.o: %.c
	$(AM_V_CC)$(FUZZ_ISA_COMPILE)
-include $(wildcard $(FUZZ_PLAN_OBJECTS:.o=.d))

# Unrolled and instrumented, one file of vector kernels takes clang minutes.
$(foreach isa,$(FUZZ_ISAS:%=fuzz/%) fuzz,$(cpu_isa_sources:%.c=$(isa)/%.o)): FUZZ_FLAGS += -O0

fuzz/lib/backends/cpu/runtime/packed_file.o: lib/backends/cpu/sources.inc
fuzz/plan: fuzz/tests/fuzz/plan.o $(FUZZ_OBJECTS) $(FUZZ_PLAN_OBJECTS) fuzz/export.a
	$(AM_V_CCLD)$(FUZZ_CC) $(FUZZ_FLAGS) -o $@ $^ $(DEPENDENCY_LIBS) $(LIBS)

fuzz/plan-corpus:
	$(AM_V_GEN)$(MKDIR_P) $@ && cp $(srcdir)/tests/plan/data/*.plan $@

fuzz/model-corpus:
	@test -d $(FUZZ_SEEDS) || { echo "the seeds are missing; install libonnx-testdata" >&2; exit 1; }
	$(AM_V_GEN)$(MKDIR_P) $@ && for model in $(FUZZ_SEEDS)/*/*/model.onnx; do \
	    test=$${model%/*}; cp "$$model" "$@/$${test##*/}" || exit; done

fuzz/tensor-corpus:
	$(AM_V_GEN)$(MKDIR_P) $@ && printf '\010\002\020\003\112\002ab' >$@/pb && \
	    printf "\223NUMPY\001\000\070\000{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1)}abcd" >$@/npy

fuzz-model fuzz-plan fuzz-tensor: fuzz-%: fuzz/% fuzz/%-corpus
	fuzz/$* fuzz/$*-corpus -artifact_prefix=fuzz/$*- -max_len=8192 -timeout=25 \
	    -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1

fuzz: fuzz-model fuzz-plan fuzz-tensor
.PHONY: fuzz fuzz-model fuzz-plan fuzz-tensor

distclean-local:
	rm -rf fuzz
