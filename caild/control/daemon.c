/* Starting and stopping. */
#include "caild/control/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "caild/config/placement.h"
#include "caild/control/client.h"
#include "caild/control/group.h"
#include "caild/control/history.h"
#include "caild/control/job.h"
#include "caild/control/listener.h"
#include "caild/log.h"
#include "proto/sizes.h"

#define STOP_POLL_US 5000

static void tell_control_thread(void *arg)
{
    eventfd_write(((struct daemon *)arg)->news_fd, 1);
}

static bool network_is_flushed(struct daemon *daemon)
{
    bool flushed = true;

    for (unsigned i = 0; i < network_channel_count(daemon->network); i++) {
        worker_enter(&daemon->workers[i]);
        flushed &= network_flushed(daemon->workers[i].engine.network);
        worker_leave(&daemon->workers[i], false);
    }
    return flushed;
}

static void on_stop_poll(evutil_socket_t fd, short what, void *arg)
{
    struct daemon *daemon = arg;

    (void)fd, (void)what;
    if (groups_running(daemon) == 0 && network_is_flushed(daemon)) {
        event_base_loopbreak(daemon->base);
    } else if (clock_now() > daemon->stop_deadline) {
        log_warning("stopping with calls unfinished; their jobs finish them natively");
        event_base_loopbreak(daemon->base);
    }
}

static void begin_stop(struct daemon *daemon, int exit_status)
{
    if (daemon->state == DAEMON_STOPPING)
        return;
    sd_notify(0, "STOPPING=1");
    daemon->state = DAEMON_STOPPING;
    daemon->exit_status = exit_status;
    daemon->stop_deadline = clock_now() + daemon->config.timeout_s * NS_PER_S;
    groups_drain(daemon);
    for (unsigned i = 0; exit_status == EXIT_SUCCESS && i < network_channel_count(daemon->network);
         i++) {
        worker_enter(&daemon->workers[i]);
        network_say_goodbye(daemon->workers[i].engine.network);
        worker_leave(&daemon->workers[i], true);
    }
    event_add(daemon->stop_poll, &(struct timeval){ .tv_usec = STOP_POLL_US });
}

static void log_held(void *arg, const char *key)
{
    (void)arg;
    log_warning("%s takes effect at the next restart", key);
}

static void on_signal(evutil_socket_t number, short what, void *arg)
{
    (void)what;
    if (number == SIGHUP)
        daemon_reload(arg, stderr, log_held, NULL);
    else
        begin_stop(arg, EXIT_SUCCESS);
}

static void on_news(evutil_socket_t fd, short what, void *arg)
{
    struct daemon *daemon = arg;
    struct error why;
    eventfd_t count;

    (void)what;
    eventfd_read(fd, &count);
    groups_follow_up(daemon);
    clients_follow_up(daemon);
    if (daemon->state != DAEMON_STOPPING && gpus_broken(daemon->gpus, &why)) {
        log_error("exiting for a restart, which CUDA needs after this error: %s", why.text);
        begin_stop(daemon, EXIT_FAILURE);
    }
}

/* A worker that is stuck in one turn leaves the watchdog unfed, and systemd restarts the daemon. */
static void on_watchdog(evutil_socket_t fd, short what, void *arg)
{
    struct daemon *daemon = arg;

    (void)fd, (void)what;
    for (size_t i = 0; i < daemon->worker_count; i++) {
        uint64_t since = daemon->workers[i].busy_since;
        if (since != 0 && clock_now() - since > daemon->config.timeout_s * NS_PER_S)
            return;
    }
    sd_notify(0, "WATCHDOG=1");
}

static void on_idle(evutil_socket_t fd, short what, void *arg)
{
    (void)fd, (void)what;
    log_info("no client for %u s; leaving", ((struct daemon *)arg)->invocation.idle_exit_s);
    /* Nobody could resume a daemon that is started only for a job. */
    daemon_forget_drain(arg);
    begin_stop(arg, EXIT_SUCCESS);
}

void daemon_restart_idle_timer(struct daemon *daemon)
{
    if (daemon->invocation.idle_exit_s > 0 && LIST_EMPTY(&daemon->clients))
        event_add(daemon->idle_exit, &(struct timeval){ .tv_sec = daemon->invocation.idle_exit_s });
    else
        event_del(daemon->idle_exit);
}

static int make_events(struct daemon *daemon, struct error *err)
{
    static const int signals[] = { SIGTERM, SIGINT, SIGHUP };
    struct event_base *base = daemon->base = event_base_new();
    uint64_t watchdog_us;

    daemon->news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!base || daemon->news_fd < 0)
        return error_set(err, -EMFILE, "cannot set up the event loop; check \"ulimit -n\"");

    daemon->news = event_new(base, daemon->news_fd, EV_READ | EV_PERSIST, on_news, daemon);
    daemon->watchdog = event_new(base, -1, EV_PERSIST, on_watchdog, daemon);
    daemon->stop_poll = event_new(base, -1, EV_PERSIST, on_stop_poll, daemon);
    daemon->idle_exit = event_new(base, -1, 0, on_idle, daemon);
    bool made = daemon->news && daemon->watchdog && daemon->stop_poll && daemon->idle_exit &&
                event_add(daemon->news, NULL) == 0;
    for (size_t i = 0; made && i < sizeof(signals) / sizeof(*signals); i++) {
        daemon->signals[i] = evsignal_new(base, signals[i], on_signal, daemon);
        made = daemon->signals[i] && event_add(daemon->signals[i], NULL) == 0;
    }
    if (!made)
        return error_set(err, -ENOMEM, "out of memory");

    if (sd_watchdog_enabled(0, &watchdog_us) > 0)
        event_add(daemon->watchdog, &(struct timeval){ (time_t)(watchdog_us / 2 / 1000000),
                                                       (suseconds_t)(watchdog_us / 2 % 1000000) });
    return 0;
}

/* Worker k runs channel k. */
static int make_channels(struct daemon *daemon, const struct network_settings *settings,
                         struct error *err)
{
    struct network_events events[CHANNELS_MAX];
    struct network *networks[CHANNELS_MAX];

    for (unsigned i = 0; i < settings->channels; i++)
        events[i] = engine_network_events(&daemon->workers[i].engine);
    int r = network_new(settings, events, networks, err);
    if (r < 0)
        return r;

    for (unsigned i = 0; i < settings->channels; i++)
        engine_add_channel(&daemon->workers[0].engine, &daemon->workers[i].engine, networks[i]);
    daemon->network = networks[0];
    network_signed_address(daemon->network, 0, &daemon->addr);
    return 0;
}

static void wake_workers(void *arg, const void *engine, size_t count)
{
    struct daemon *daemon = arg;
    const size_t caller = (size_t)((const struct worker *)engine - daemon->workers);

    for (size_t i = 1; i <= count; i++)
        worker_wake(&daemon->workers[(caller + i) % daemon->worker_count]);
}

static int start_data_plane(struct daemon *daemon, struct error *err)
{
    struct gpus_settings settings = { daemon->config.max_device_memory, tell_control_thread,
                                      daemon };
    struct network_settings network = config_network(&daemon->config);
    size_t workers = max_size(daemon->config.workers, network.channels);
    pthread_t threads[WORKERS_MAX];
    int r = 0;

    daemon->workers = calloc(workers, sizeof(*daemon->workers));
    if (!daemon->workers || gpus_new(&settings, &daemon->gpus) < 0)
        return error_set(err, -ENOMEM, "out of memory");
    daemon->crew = (struct crew){ wake_workers, daemon, .taken = ATOMIC_FLAG_INIT };
    while (r == 0 && daemon->worker_count < workers)
        r = worker_init(&daemon->workers[daemon->worker_count++], daemon->gpus, tell_control_thread,
                        daemon, err);
    if (r == 0)
        r = make_channels(daemon, &network, err);
    for (size_t i = 0; r == 0 && i < daemon->worker_count; i++) {
        daemon->workers[i].engine.crew = &daemon->crew;
        r = worker_start(&daemon->workers[i], err);
        threads[i] = daemon->workers[i].thread;
    }
    return r < 0 ? r
                 : placement_bind(daemon->config.worker_cpus, threads, daemon->worker_count, err);
}

int daemon_init(struct daemon *daemon, const struct invocation *invocation,
                const struct config *config, struct error *err)
{
    *daemon = (struct daemon){
        .invocation = *invocation, .config = *config, .started = clock_now(), .news_fd = -1
    };
    TAILQ_INIT(&daemon->jobs);
    invocation_override(invocation, &daemon->config);
    log_set_level((int)config->log_level);
    gethostname(daemon->host, sizeof(daemon->host) - 1);
    text_sanitize(daemon->host, sizeof(daemon->host));

    /* The socket's lock comes first: a second daemon should not get as far as the port. */
    int r = make_events(daemon, err);
    if (r == 0)
        r = listener_start(daemon, err);
    if (r == 0)
        r = history_load(daemon, err);
    if (r == 0)
        r = start_data_plane(daemon, err);
    if (r == 0)
        daemon_apply_settings(daemon);
    return r;
}

int daemon_run(struct daemon *daemon)
{
    log_info("%s serving on %s with %zu worker%s, %s", PACKAGE_STRING, daemon->config.socket,
             daemon->worker_count, daemon->worker_count == 1 ? "" : "s", reduce_instruction_set());
    sd_notify(0, "STATUS=Serving");
    daemon_restore_drain(daemon);
    sd_notify(0, "READY=1");
    daemon_restart_idle_timer(daemon);
    event_base_dispatch(daemon->base);
    jobs_interrupt(daemon);
    log_info("stopped");
    return daemon->exit_status;
}

static void free_event(struct event *event)
{
    if (event)
        event_free(event);
}

void daemon_done(struct daemon *daemon)
{
    listener_free(daemon->listener);
    for (size_t i = 0; i < daemon->worker_count; i++)
        worker_stop(&daemon->workers[i]);
    /* A GPU or a peer may still be writing an unfinished call; only the exit ends that safely. */
    if (groups_running(daemon) > 0)
        _exit(daemon->exit_status);

    clients_close_all(daemon);
    users_forget_idle(daemon, UINT64_MAX);
    json_decref(daemon->history.summaries);
    for (size_t i = 0; i < daemon->worker_count; i++)
        worker_done(&daemon->workers[i]);
    free(daemon->workers);
    network_free(daemon->network);
    gpus_free(daemon->gpus);

    for (size_t i = 0; i < sizeof(daemon->signals) / sizeof(struct event *); i++)
        free_event(daemon->signals[i]);
    free_event(daemon->news);
    free_event(daemon->watchdog);
    free_event(daemon->idle_exit);
    free_event(daemon->stop_poll);
    if (daemon->base)
        event_base_free(daemon->base);
    if (daemon->news_fd >= 0)
        close(daemon->news_fd);
}
