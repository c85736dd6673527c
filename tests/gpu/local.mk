EXTRA_DIST += tests/gpu/gpu.bats tests/gpu/harness.bash tests/gpu/run \
	tests/gpu/simulated/cases.bash tools/pack-tree

# Its own module_load() and NVML keep the real ones from being linked.
unit_tests += tests/gpu/test_cache
tests_gpu_test_cache_LDADD = caild/gpu/libgpu.la caild/liblog.la proto/libreduce.la \
	proto/libproto.la $(CMOCKA_LIBS)

unit_tests += tests/gpu/test_program_memory
tests_gpu_test_program_memory_SOURCES = tests/gpu/test_program_memory.c \
	libcail-client/memory/program_memory.c
tests_gpu_test_program_memory_CPPFLAGS = $(AM_CPPFLAGS)
tests_gpu_test_program_memory_LDADD = proto/libproto.la $(CMOCKA_LIBS)

if HAVE_CUDA
if HAVE_CMOCKA
gpu_test_cppflags = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
gpu_test_driver = -L$(CUDA_LIBDIR)/stubs -lcuda
check_PROGRAMS += tests/gpu/bench_kernels tests/gpu/false_handle tests/gpu/job tests/gpu/rules \
	tests/gpu/streams tests/gpu/test_kernels tests/gpu/test_locate tests/gpu/vmm

tests_gpu_false_handle_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_false_handle_LDADD = $(client_test_libs) $(gpu_test_driver)

tests_gpu_streams_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_streams_LDADD = $(client_test_libs) $(gpu_test_driver)

tests_gpu_vmm_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_vmm_LDADD = $(client_test_libs) $(gpu_test_driver)

tests_gpu_rules_SOURCES = tests/gpu/rules.c tests/gpu/module.c
tests_gpu_rules_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_rules_LDADD = $(gpu_test_driver) -ldl

tests_gpu_bench_kernels_SOURCES = tests/gpu/bench_kernels.c tests/gpu/module.c tests/gpu/module.h
tests_gpu_bench_kernels_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_bench_kernels_LDADD = $(gpu_test_driver) -ldl

tests_gpu_test_kernels_SOURCES = tests/gpu/test_kernels.c tests/gpu/module.c \
	tests/algorithms/oracle.c
tests_gpu_test_kernels_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_test_kernels_LDADD = proto/libreduce.la proto/libproto.la $(CMOCKA_LIBS) \
	$(gpu_test_driver) -ldl -lm

tests_gpu_test_locate_SOURCES = tests/gpu/test_locate.c libcail-client/memory/device.c \
	libcail-client/memory/driver.c libcail-client/memory/program_memory.c
tests_gpu_test_locate_CPPFLAGS = $(AM_CPPFLAGS)
tests_gpu_test_locate_LDADD = tests/bench/libdriver.la proto/libproto.la $(CMOCKA_LIBS)

tests_gpu_job_SOURCES = tests/gpu/job.c tests/gpu/job.h tests/gpu/job_calls.c \
	tests/gpu/job_memory.c tests/gpu/job_pitfalls.c
tests_gpu_job_CPPFLAGS = $(gpu_test_cppflags) $(MPI_CFLAGS)
tests_gpu_job_LDADD = proto/libproto.la $(gpu_test_driver) $(MPI_LIBS)

check_LTLIBRARIES += tests/gpu/simulated/driver.la tests/gpu/simulated/module.la \
	tests/gpu/simulated/nvml.la
simulated_machine = tests/gpu/simulated/machine.c tests/gpu/simulated/machine.h
simulated_ldflags = -module -avoid-version -rpath /nowhere

tests_gpu_simulated_driver_la_SOURCES = $(simulated_machine) \
	tests/gpu/simulated/contexts.c \
	tests/gpu/simulated/driver.h \
	tests/gpu/simulated/hold.c \
	tests/gpu/simulated/memory.c \
	tests/gpu/simulated/regions.c tests/gpu/simulated/regions.h \
	tests/gpu/simulated/streams.c \
	tests/gpu/simulated/vmm.c
tests_gpu_simulated_driver_la_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_simulated_driver_la_LDFLAGS = $(simulated_ldflags) -Wl,-Bsymbolic

tests_gpu_simulated_nvml_la_SOURCES = $(simulated_machine) tests/gpu/simulated/nvml.c
tests_gpu_simulated_nvml_la_LDFLAGS = $(simulated_ldflags)

tests_gpu_simulated_module_la_SOURCES = cuda/context.c cuda/module.c cuda/stream.c cuda/vmm.c \
	tests/gpu/simulated/kernels.c tests/gpu/simulated/runtime.c
tests_gpu_simulated_module_la_CPPFLAGS = $(gpu_test_cppflags)
tests_gpu_simulated_module_la_LDFLAGS = $(simulated_ldflags)
tests_gpu_simulated_module_la_LIBADD = proto/libreduce.la proto/libproto.la $(gpu_test_driver) -ldl
endif
endif
