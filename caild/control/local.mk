noinst_LTLIBRARIES += caild/control/libcontrol.la
caild_control_libcontrol_la_SOURCES = \
	caild/control/client.c caild/control/client.h \
	caild/control/command.c \
	caild/control/daemon.c caild/control/daemon.h \
	caild/control/drain.c \
	caild/control/group.c caild/control/group.h \
	caild/control/history.c caild/control/history.h \
	caild/control/job.c caild/control/job.h caild/control/job_log.c \
	caild/control/join.c \
	caild/control/listener.c caild/control/listener.h \
	caild/control/reload.c \
	caild/control/report.c caild/control/report.h \
	caild/control/report_config.c \
	caild/control/report_jobs.c \
	caild/control/report_network.c \
	caild/control/report_stalls.c \
	caild/control/report_stats.c \
	caild/control/report_status.c \
	caild/control/socket.c caild/control/socket.h \
	caild/control/state_file.c caild/control/state_file.h \
	caild/control/user.c caild/control/user.h
caild_control_libcontrol_la_LIBADD = $(LIBEVENT_LIBS) $(JANSSON_LIBS) $(SYSTEMD_LIBS)
