cuda_kernel_headers = cuda/access.cuh cuda/kernels.h cuda/operations.cuh
cuda_kernel_objects = cuda/reduce.o cuda/transpose.o
EXTRA_DIST += $(cuda_kernel_headers) cuda/reduce.cu cuda/transpose.cu

if HAVE_CUDA
# Linked as a program, because libtool can neither run nvcc nor take its objects.
cudaexecdir = $(pkglibdir)
cudaexec_PROGRAMS = cuda/cail-cuda.so
cuda_cail_cuda_so_SOURCES = \
	cuda/context.c cuda/context.h \
	cuda/module.c cuda/module.h \
	cuda/stream.c \
	cuda/vmm.c \
	proto/error.c proto/types.c
cuda_cail_cuda_so_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
cuda_cail_cuda_so_CFLAGS = $(AM_CFLAGS) -fPIC -fvisibility=hidden
cuda_cail_cuda_so_LDADD = $(cuda_kernel_objects) $(CUDA_LIBDIR)/libcudart_static.a \
	-ldl -lrt -lpthread
cuda_cail_cuda_so_DEPENDENCIES = $(cuda_kernel_objects)
cuda_cail_cuda_so_LINK = $(CCLD) $(CFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL -o $@
CLEANFILES += $(cuda_kernel_objects)

# Without fused multiply-add the bits equal the host's. The host flags avoid libstdc++.
$(cuda_kernel_objects): $(cuda_kernel_headers) proto/cail-types.h
.cu.o:
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) -std=c++17 -O2 --fmad=false $(CUDA_GENCODE) \
		-Xfatbin -compress-all -I$(srcdir) -I$(srcdir)/proto \
		-Xcompiler -fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics \
		$(NVCCFLAGS) -c -o $@ $<
endif
