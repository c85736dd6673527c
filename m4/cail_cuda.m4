dnl CAIL_CUDA: sets HAVE_CUDA, NVCC, CUDA_CPPFLAGS, CUDA_LIBDIR, CUDA_GENCODE and $cuda_summary.
AC_DEFUN([CAIL_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=PATH],
        [the CUDA toolkit, or no @<:@auto: PATH, CUDA_HOME, /usr/local/cuda@:>@])],
    [], [with_cuda=auto])
AC_ARG_WITH([cuda-arch],
    [AS_HELP_STRING([--with-cuda-arch=SM],
        [GPU architectures, such as sm_90 or sm_80,sm_90 @<:@all that the toolkit supports@:>@])],
    [], [with_cuda_arch=auto])
AC_ARG_ENABLE([host-path], [AS_HELP_STRING([--enable-host-path], [build without GPU support])])
AC_ARG_VAR([NVCCFLAGS], [more flags for nvcc, such as -ccbin g++-12])

cuda_problem=
AS_IF([test "x$enable_host_path" = xyes || test "x$with_cuda" = xno],
    [cuda_problem="turned off"],
    [_CAIL_CUDA_TOOLKIT
     AS_IF([test -z "$cuda_problem"], [_CAIL_CUDA_ARCHITECTURES])
     AS_IF([test -z "$cuda_problem"], [_CAIL_CUDA_TRY])
     AS_IF([test -n "$cuda_problem" && test "x$with_cuda" != xauto],
        [AC_MSG_ERROR([$cuda_problem; correct --with-cuda, or pass --enable-host-path])])])

AS_IF([test -z "$cuda_problem"],
    [have_cuda=1 cuda_summary="$NVCC, for $cuda_targets"],
    [have_cuda=0 cuda_summary="none ($cuda_problem): this build is host-only"])
AC_DEFINE_UNQUOTED([HAVE_CUDA], [$have_cuda], [1 if the CUDA module is built.])
AM_CONDITIONAL([HAVE_CUDA], [test $have_cuda = 1])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_GENCODE])
AC_SUBST([CUDA_LIBDIR])
])

AC_DEFUN([_CAIL_CUDA_TOOLKIT], [
AS_CASE([$with_cuda],
    [auto|yes], [cuda_search="$PATH${CUDA_HOME:+:$CUDA_HOME/bin}:/usr/local/cuda/bin"],
    [cuda_search="$with_cuda/bin"])
AC_PATH_PROG([NVCC], [nvcc], [], [$cuda_search])
AS_IF([test -z "$NVCC"], [cuda_problem="nvcc not found"], [
    NVCC=`readlink -f "$NVCC"`
    cuda_root=`AS_DIRNAME(["$NVCC"])`
    cuda_root=`AS_DIRNAME(["$cuda_root"])`
    test "$cuda_root" = /usr || CUDA_CPPFLAGS="-isystem $cuda_root/include"
    for cuda_lib in "lib/`$CC -print-multiarch`" lib lib64; do
        if test -f "$cuda_root/$cuda_lib/libcudart_static.a"; then
            CUDA_LIBDIR=$cuda_root/$cuda_lib
        fi
    done
    test -n "$CUDA_LIBDIR" || cuda_problem="no libcudart_static.a under $cuda_root"])
])

dnl The kernels use nothing that is new since sm_70, so the source is compiled once, for the oldest
dnl architecture, and only assembled for each. Machine code runs on every later GPU of its major
dnl version, so the default is the first of each; the driver translates the PTX for any other.
AC_DEFUN([_CAIL_CUDA_ARCHITECTURES], [
cuda_known=`"$NVCC" --list-gpu-code | sed -n 's/^sm_\(@<:@0-9@:>@*\)$/\1/p' | sort -n | awk '$[]1 >= 70'`
AS_IF([test "x$with_cuda_arch" = xauto],
    [cuda_numbers=`echo "$cuda_known" | awk '!seen@<:@int($[]1 / 10)@:>@++'`],
    [cuda_numbers=`echo "$with_cuda_arch" | tr ',; ' '\n\n\n' | sed 's/^sm_//; s/@<:@af@:>@$//' | sort -nu`])
cuda_choices=`printf ' sm_%s' $cuda_known`
cuda_oldest= cuda_targets=
for cuda_number in $cuda_numbers; do
    echo "$cuda_known" | grep -Fqx -e "$cuda_number" ||
        AC_MSG_ERROR([--with-cuda-arch=$with_cuda_arch: with $NVCC, choose from$cuda_choices])
    : "${cuda_oldest:=$cuda_number}"
    cuda_targets="${cuda_targets}sm_$cuda_number,"
done
cuda_targets="${cuda_targets}compute_$cuda_oldest"
CUDA_GENCODE="-arch=compute_$cuda_oldest -code=$cuda_targets"
])

AC_DEFUN([_CAIL_CUDA_TRY], [
AC_MSG_CHECKING([whether $NVCC compiles a kernel])
echo '__global__ void kernel(const __grid_constant__ int n) {}' >conftest.cu
AS_IF(["$NVCC" $NVCCFLAGS -arch=compute_$cuda_oldest -ptx conftest.cu >&AS_MESSAGE_LOG_FD 2>&1],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     cuda_problem="$NVCC needs to be CUDA 11.7 or later, with a g++ that it supports; see config.log"])
rm -f conftest.cu conftest.ptx
])
