# Below the prefix, so that an installation writes nowhere else. systemd searches these for
# /usr and /usr/local. Override them on make's command line.
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d
completiondir = $(datadir)/bash-completion/completions
modulefilesdir = $(pkgdatadir)/modulefiles

systemdunit_DATA = etc/caild.service
example_DATA = etc/cail.conf
dist_example_DATA += etc/cail-alerts.yml etc/cail-dashboard.json
modulefiles_DATA = etc/modulefiles/cail
pkgdata_SCRIPTS = etc/task-prolog
EXTRA_DIST += etc/cail.conf.in etc/caild.service.in etc/cail.sysusers etc/completion.bash \
	etc/modulefiles/cail.in etc/task-prolog.in
EXTRA_DIST += debian/changelog debian/control debian/copyright debian/rules debian/source/format \
	debian/caild.docs debian/caild.install debian/cail-openmpi.install \
	debian/cail-openmpi.lintian-overrides debian/cail-openmpi.triggers \
	debian/libcail-client0.install debian/libcail-dev.install
substituted = etc/cail.conf etc/caild.service etc/modulefiles/cail etc/task-prolog
CLEANFILES += $(substituted)

substitute = $(MKDIR_P) $(@D) && $(SED) -e 's|@bindir[@]|$(bindir)|g' \
	-e 's|@sbindir[@]|$(sbindir)|g' -e 's|@libdir[@]|$(libdir)|g' -e 's|@docdir[@]|$(docdir)|g' \
	-e 's|@pkgdatadir[@]|$(pkgdatadir)|g' \
	-e 's|@sysconfdir[@]|$(sysconfdir)|g' -e 's|@VERSION[@]|$(VERSION)|g' $< >$@

$(substituted): %: %.in Makefile
	$(AM_V_GEN)$(substitute)

completion_links = caild cailrun cail-bench

install-etc: etc/cail.conf
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)/cail.conf.d' '$(DESTDIR)$(sysusersdir)' \
		'$(DESTDIR)$(completiondir)'
	test -e '$(DESTDIR)$(sysconfdir)/cail.conf' || test -L '$(DESTDIR)$(sysconfdir)/cail.conf' || \
		$(INSTALL_DATA) etc/cail.conf '$(DESTDIR)$(sysconfdir)/cail.conf'
	$(INSTALL_DATA) $(srcdir)/etc/cail.sysusers '$(DESTDIR)$(sysusersdir)/cail.conf'
	$(INSTALL_DATA) $(srcdir)/etc/completion.bash '$(DESTDIR)$(completiondir)/cailctl'
	for name in $(completion_links); do ln -sf cailctl '$(DESTDIR)$(completiondir)'/$$name; done

# An edited cail.conf stays.
uninstall-etc: etc/cail.conf
	if cmp -s etc/cail.conf '$(DESTDIR)$(sysconfdir)/cail.conf'; then \
		rm '$(DESTDIR)$(sysconfdir)/cail.conf'; fi
	rm -f '$(DESTDIR)$(sysusersdir)/cail.conf'
	for name in cailctl $(completion_links); do rm -f '$(DESTDIR)$(completiondir)'/$$name; done

.PHONY: install-etc uninstall-etc

install-data-local: install-etc install-manual-links
uninstall-local: uninstall-etc uninstall-manual-links
