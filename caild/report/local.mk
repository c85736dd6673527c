reporterdir = $(pkglibdir)
reporter_PROGRAMS = caild/report/cail-report
caild_report_cail_report_SOURCES = \
	caild/report/comparison.c \
	caild/report/main.c \
	caild/report/parts.c \
	caild/report/report.h \
	caild/report/rows.c \
	caild/report/sites.c \
	caild/report/summary.c \
	caild/report/text.c \
	caild/cailctl/fields.c caild/cailctl/format.c
# libstdc++ has the demangler.
caild_report_cail_report_LDADD = proto/libproto.la $(JANSSON_LIBS) $(LIBDW_LIBS) -lstdc++ -lm
