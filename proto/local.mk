include_HEADERS += proto/cail-types.h

noinst_LTLIBRARIES += proto/libproto.la
proto_libproto_la_SOURCES = \
	proto/call.c proto/call.h \
	proto/cells.c proto/cells.h \
	proto/clock.h \
	proto/collective.c proto/collective.h \
	proto/error.c proto/error.h \
	proto/hash.h \
	proto/message.c proto/message.h \
	proto/process.c proto/process.h \
	proto/profile.h \
	proto/signed_address.h \
	proto/sizes.h \
	proto/spelling.c proto/spelling.h \
	proto/stage.h \
	proto/types.c proto/types.h \
	proto/value.c proto/value.h \
	proto/shm/control_block.h \
	proto/shm/counters.h \
	proto/shm/device_slots.h \
	proto/shm/futex.h \
	proto/shm/progress.h \
	proto/shm/segment.c proto/shm/segment.h

# Link it before libproto.la, which it calls.
noinst_LTLIBRARIES += proto/libreduce.la
proto_libreduce_la_SOURCES = \
	proto/moves.c proto/moves.h \
	proto/reduce/arithmetic.h \
	proto/reduce/avx2.c \
	proto/reduce/avx512.c \
	proto/reduce/cpu.h \
	proto/reduce/isa.h \
	proto/reduce/kernels.h \
	proto/reduce/portable.c \
	proto/reduce/reduce.c proto/reduce/reduce.h \
	proto/reduce/short.h \
	proto/reduce/vector.h
