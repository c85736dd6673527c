# The programs that need a compiler or a sanitizer of their own, built in the current folder:
#   make -f SOURCE/tests/faults/sanitized.mk BUILD=CONFIGURED-FOLDER fuzz-ring races
SOURCE := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))/../..)
packages := libevent_core inih jansson libsystemd hwloc libcrypto libibverbs librdmacm
CPPFLAGS := -D_GNU_SOURCE -include $(BUILD)/config.h -I$(SOURCE) -I$(SOURCE)/proto \
	-I$(SOURCE)/libcail-client -DSYSCONFDIR='"/nonexistent"' -DMODULE_FOLDER='"nonexistent"' \
	-DLIBDIR='"/nonexistent"' -DSBINDIR='"/nonexistent"' \
	$(shell pkg-config --cflags $(packages))
LDLIBS := $(shell pkg-config --libs $(packages)) -pthread -ldl -lm
# Without optimisation the build takes a fraction of the time, and no access is optimised away.
OPTIMISE := -O0
COMPILE = clang -std=gnu11 -gline-tables-only $(OPTIMISE) -MMD $(CPPFLAGS) -c -o $@ $<
CHECKS := -fsanitize=address,undefined -fno-sanitize-recover=all

sources = $(wildcard $(addprefix $(SOURCE)/,$1))
objects = $(patsubst $(SOURCE)/%.c,$1/%.o,$(call sources,$2))
daemon := proto/*.c proto/*/*.c caild/engine/*/*.c caild/log.c \
	$(patsubst %,caild/%/*.c,algorithms config control engine gpu link)

fuzz/%.o: $(SOURCE)/%.c
	@mkdir -p $(@D)
	$(COMPILE) $(CHECKS) $(COVERAGE)

# The inner loops of the kernels and of the edit distance would take the time meant for parsers.
COVERAGE := -fsanitize=fuzzer-no-link
$(call objects,fuzz,proto/reduce/*.c proto/spelling.c): COVERAGE :=
fuzz/proto/spelling.o: OPTIMISE := -O2

fuzz/daemon.a: $(call objects,fuzz,$(daemon) tests/faults/bare.c tests/faults/wires.c \
		tests/link/fake.c)
	$(RM) $@ && $(AR) rcs $@ $^

fuzz-%: fuzz/tests/faults/fuzz-%.o fuzz/daemon.a
	clang $(CHECKS) -fsanitize=fuzzer -o $@ $^ $(LDLIBS)

fuzz-wire: fuzz/tests/link/fuzz-wire.o fuzz/daemon.a
	clang $(CHECKS) -fsanitize=fuzzer -o $@ $^ $(LDLIBS)

threads/%.o: $(SOURCE)/%.c
	@mkdir -p $(@D)
	$(COMPILE) -fsanitize=thread

races: $(call objects,threads,$(daemon) libcail-client/*.c \
		$(patsubst %,libcail-client/%/*.c,arena assist group memory stage submit) tests/faults/races.c \
		tests/faults/one_mapping.c)
	clang -fsanitize=thread -Wl,--wrap=mmap,--wrap=munmap -o $@ $^ $(LDLIBS)

.SECONDARY:
-include $(shell find . -name '*.d')
