include_HEADERS += proto/cail-types.h

noinst_LTLIBRARIES += proto/libproto.la
proto_libproto_la_SOURCES = \
	proto/card.h \
	proto/clock.h \
	proto/error.c proto/error.h \
	proto/message.c proto/message.h \
	proto/types.c proto/types.h
