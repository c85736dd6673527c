# The shared heap for malloc(), which programs preload. It needs only libc.
lib_LTLIBRARIES += libcail-heap/libcail-heap.la
libcail_heap_libcail_heap_la_SOURCES = \
	libcail-heap/activation.c libcail-heap/activation.h \
	libcail-heap/blocks.c libcail-heap/blocks.h \
	libcail-heap/disguise.c \
	libcail-heap/malloc.c \
	libcail-heap/next.c libcail-heap/next.h
libcail_heap_libcail_heap_la_LIBADD = libcail-client/libarena.la proto/libproto.la
# Bound at once, so that malloc() never enters the loader to find its helpers.
libcail_heap_libcail_heap_la_LDFLAGS = -avoid-version -no-undefined -Wl,-z,now \
	-Wl,--version-script=$(srcdir)/libcail-heap/libcail-heap.map
EXTRA_libcail_heap_libcail_heap_la_DEPENDENCIES = libcail-heap/libcail-heap.map
EXTRA_DIST += libcail-heap/libcail-heap.map
