/* cail.conf: what is read, what is refused, and in which words. */
#include <errno.h>
#include <ftw.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include <cmocka.h>

#include "caild/config/options.h"
#include "caild/link/network.h"
#include "proto/sizes.h"
#include "proto/types.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))

static char problems[8192];

static int enter_folder(void **state)
{
    *state = strdup("/tmp/cail-config.XXXXXX");
    return *state && mkdtemp(*state) ? chdir(*state) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    (void)status, (void)kind, (void)where;
    return remove(path);
}

static int leave_folder(void **state)
{
    int r = nftw(*state, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return r;
}

static void write_bytes(const char *path, const char *data, size_t bytes)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

static void write_text(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text));
}

static int load(const char *path, struct config *ret_config)
{
    memset(problems, 0, sizeof(problems));
    FILE *out = fmemopen(problems, sizeof(problems), "w");
    int r = config_load(path, out, ret_config);
    fclose(out);
    return r;
}

static struct config accepted(const char *text)
{
    struct config config = { .workers = 0 };
    write_text("c", text);
    int r = load("c", &config);
    assert_string_equal(problems, "");
    assert_int_equal(r, 0);
    return config;
}

static void assert_load_refused(const char *path, const char *words)
{
    struct config config = { .workers = 77 };
    assert_int_equal(load(path, &config), -EINVAL);
    if (!strstr(problems, words))
        fail_msg("no '%s' in '%s'", words, problems);
    assert_int_equal(config.workers, 77);
}

static void assert_refused(const char *text, const char *words)
{
    write_text("c", text);
    assert_load_refused("c", words);
}

static void assert_same_settings(const struct config *a, const struct config *b)
{
    assert_string_equal(a->socket, b->socket);
    assert_string_equal(a->worker_cpus, b->worker_cpus);
    assert_string_equal(a->listen, b->listen);
    assert_string_equal(a->key_file, b->key_file);
    assert_int_equal(a->workers, b->workers);
    assert_int_equal(a->assist, b->assist);
    assert_int_equal(a->user_daemons, b->user_daemons);
    assert_int_equal(a->timeout_s, b->timeout_s);
    assert_int_equal(a->spin_us, b->spin_us);
    assert_int_equal(a->log_level, b->log_level);
    assert_int_equal(a->transport, b->transport);
    struct cail_tuning tuning = a->tuning;
    tuning.set_limits = b->tuning.set_limits; /* a printed configuration sets them all */
    assert_memory_equal(&tuning, &b->tuning, sizeof(tuning));
    assert_int_equal(a->max_connections, b->max_connections);
    assert_int_equal(a->channels, b->channels);
    assert_int_equal(a->traffic_class, b->traffic_class);
    assert_int_equal(a->service_level, b->service_level);
    assert_int_equal(a->relaxed_ordering, b->relaxed_ordering);
    assert_int_equal(a->max_groups, b->max_groups);
    assert_int_equal(a->max_shared_memory, b->max_shared_memory);
    assert_int_equal(a->max_device_memory, b->max_device_memory);
}

static const char every_key_text[] =
    "[daemon]\nsocket = /s\nworkers = 5\nworker_cpus = 1,3-4\nassist = off\ntimeout = 2 min\n"
    "user_daemons = off\nspin = 50us\nlog_level = debug\n"
    "[network]\nlisten = [::1]:7470\nkey_file = /a b/k\ntransport = tcp\nchannels = 3\n"
    "traffic_class = 106\nservice_level = 0\nrelaxed_ordering = off\n"
    "[tuning]\nallreduce_algorithm = auto\nallreduce_min = 1\nsmall_threshold = 2K\n"
    "nprocs_threshold = 3\nalltoall_algorithm = bruck\nalltoall_min = 4 MiB\n"
    "alltoall_private_max = unlimited\nalltoall_network_min = 6\nalltoall_network_max = 7\n"
    "alltoall_block_max = 16\n"
    "bruck_max = 8\ndevice_copy_max = 15\niallreduce_ranks_max = 13\nialltoall_ranks_max = 14\n"
    "[limits]\nmax_connections = 9\nmax_groups = 10\nmax_shared_memory = 11G\n"
    "max_device_memory = 12 TiB\n";

static const struct config every_key = {
    .socket = "/s",
    .workers = 5,
    .worker_cpus = "1,3-4",
    .timeout_s = 120,
    .spin_us = 50,
    .log_level = LOG_DEBUG,
    .listen = "[::1]:7470",
    .key_file = "/a b/k",
    .transport = TRANSPORT_TCP,
    .channels = 3,
    .traffic_class = 106,
    .tuning = { .allreduce_min = 1,
                .small_threshold = 2 * KIB,
                .nprocs_threshold = 3,
                .alltoall_algorithm = CAIL_BRUCK,
                .alltoall_min = 4 * KIB * KIB,
                .alltoall_private_max = UINT64_MAX,
                .alltoall_block_max = 16,
                .alltoall_network_min = 6,
                .alltoall_network_max = 7,
                .bruck_max = 8,
                .device_copy_max = 15,
                .iallreduce_ranks_max = 13,
                .ialltoall_ranks_max = 14 },
    .max_connections = 9,
    .max_groups = 10,
    .max_shared_memory = UINT64_C(11) << 30,
    .max_device_memory = UINT64_C(12) << 40,
};

/* every_key_text leaves out the settings of all but the first two collectives. */
static struct config with_other_keys_preset(struct config config)
{
    size_t end = offsetof(struct cail_tuning, ialltoall_ranks_max) + sizeof(uint64_t);

    memcpy((char *)&config.tuning + end, (const char *)&config_defaults.tuning + end,
           sizeof(config.tuning) - end);
    return config;
}

static void an_empty_file_gives_the_defaults(void **state)
{
    (void)state;
    struct config config = accepted("");
    assert_same_settings(&config, &config_defaults);
    assert_memory_equal(&config.tuning, &(struct cail_tuning)CAIL_TUNING_DEFAULTS,
                        sizeof(config.tuning));
}

static void every_key_reaches_its_field_and_is_printed_back(void **state)
{
    (void)state;
    char printed[4096] = "";
    struct config config = accepted(every_key_text), expected = with_other_keys_preset(every_key);
    assert_same_settings(&config, &expected);

    FILE *out = fmemopen(printed, sizeof(printed), "w");
    config_print(&config, out);
    fclose(out);
    config = accepted(printed);
    assert_same_settings(&config, &expected);
}

static void every_setting_of_a_collective_is_a_key(void **state)
{
    (void)state;
    for (size_t i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        for (enum setting_role role = 0; role < SETTING_ROLES; role++) {
            const struct collective *row = &collectives[i];
            const char *key = row->settings[role].key;
            struct named_value value = { "77", 77 };
            char text[128];

            if (role == SETTING_NETWORK_MIN || role == SETTING_NETWORK_MAX)
                assert_int_equal(key != NULL, row->sizing == SIZES_SHARED);
            if (role == SETTING_NETWORK)
                assert_int_equal(key != NULL, row->sizing != SIZES_SHARED);
            if (!key)
                continue;
            if (role == SETTING_NETWORK)
                value = (struct named_value){ "on", 1 };
            if (role == SETTING_ALGORITHM)
                value = row->algorithms[algorithm_built((unsigned)row->algorithms[1].value)];
            snprintf(text, sizeof(text), "[tuning]\n%s = %s\n", key, value.name);
            struct config config = accepted(text);
            assert_int_equal(collective_setting(row, role, &config.tuning, 0), value.value);
            assert_int_equal(config.tuning.set_limits != 0,
                             role == SETTING_MIN || role == SETTING_NETWORK_MIN ||
                                 role == SETTING_NETWORK_MAX || role == SETTING_RANKS_MAX);
        }
    }
}

static void untidy_files_read_like_a_clean_one(void **state)
{
    (void)state;
    static const char *const files[] = {
        "[daemon]\r\nworkers = 3\r\n[network]\r\ntransport = tcp\r\nkey_file = /k#1\r\n",
        "# old Mac\r[daemon]\rworkers = 3\r[network]\rtransport = tcp\rkey_file = /k#1\r",
        "\xef\xbb\xbf[daemon]\nworkers = 3\n[network]\ntransport = tcp\nkey_file = /k#1",
        "[daemon]\n\u00a0workers\u00a0=\u00a03\n[network]\ntransport = tcp\nkey_file = /k#1\n",
        "[DAEMON]\nWorkers = 3\n[Network]\nTRANSPORT = TCP\nKey-File = /k#1\n",
        "  [ daemon ]\n\tworkers=3  \n\n [network]\n    transport\t=\ttcp\n    key_file = /k#1\n",
        "[daemon]# a\nworkers = 3 # b\n[network] ; c\ntransport = tcp\t;d\nkey_file = /k#1 # e\n",
        "[daemon]\nworkers = \"3\"\n[network]\ntransport = 'tcp'\nkey_file = \"/k#1\" # \"\n",
        "[daemon]\nworkers = 9\n[network]\ntransport: tcp\nkey_file=/k#1\n[daemon]\nworkers = 03\n",
    };
    struct config expected = config_defaults;
    expected.workers = 3;
    expected.transport = TRANSPORT_TCP;
    strcpy(expected.key_file, "/k#1");

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        struct config config = accepted(files[i]);
        assert_same_settings(&config, &expected);
    }
}

static void a_long_comment_hides_all_of_its_text(void **state)
{
    (void)state;
    char text[2048];
    for (int width = 150; width < 420; width++) {
        snprintf(text, sizeof(text), "[daemon]\nworkers = 3 #%*s\n#%*s\n", width, "workers = 4",
                 width, "workers = 5");
        assert_int_equal(accepted(text).workers, 3);
    }
}

static void a_long_setting_is_whole_or_refused(void **state)
{
    (void)state;
    char text[512];
    snprintf(text, sizeof(text), "[network]\nkey_file=/%0186d\n", 7);
    struct config config = accepted(text);
    assert_int_equal(strlen(config.key_file), 187);
    assert_int_equal(config.key_file[186], '7');

    snprintf(text, sizeof(text), "[network]\nkey_file=/%0187d\n", 7);
    assert_refused(text, "c:2: this setting has 197 bytes and the limit is 196");
    snprintf(text, sizeof(text), "[daemon]\nsocket=/%0107d\n", 7);
    assert_refused(text, "the limit is 107");
}

static int parse_bytes(const char *text, uint64_t *ret_bytes)
{
    const struct value_type type = { VALUE_BYTES, .max = UINT64_MAX };
    struct error err;

    return value_parse(&type, text, ret_bytes, &err);
}

static void sizes_take_units(void **state)
{
    (void)state;
    static const struct named_value sizes[] = {
        { "0", 0 },
        { "010", 10 },
        { "7 B", 7 },
        { "32k", 32 * KIB },
        { "32 KB", 32 * KIB },
        { "3mib", 3 * KIB * KIB },
        { "16777215 TiB", UINT64_C(16777215) << 40 },
    };
    static const char *const bad[] = {
        "",
        "-1",
        "1.5M",
        "1,024",
        "1 024",
        "0x10",
        "1e3",
        "K",
        "4 KiBs",
        "16777216T",
        "18446744073709551616",
    };
    uint64_t bytes = 1;

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        assert_int_equal(parse_bytes(sizes[i].name, &bytes), 0);
        assert_int_equal(bytes, sizes[i].value);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(parse_bytes(bad[i], &bytes), -EINVAL);
}

static void bad_values_say_what_was_expected(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "[daemon]\nworkers = 65", "c:2: workers = \"65\": expected a whole number from 1 to 64" },
        { "[daemon]\nworkers =", "workers = \"\": expected a whole number" },
        { "[daemon]\ntimeout = 500ms", "expected 1 to 3600 seconds" },
        { "[daemon]\nspin = 2", "with us, ms or s" },
        { "[daemon]\nassist = of", "expected one of on, off; did you mean" },
        { "[daemon]\nsocket =", "expected a path" },
        { "[daemon]\nsocket = \"/s", "the closing quote is missing" },
        { "[daemon]\nworker_cpus = 3-1", "expected any, a list" },
        { "[daemon]\nworker_cpus = 1 2", "expected any, a list" },
        { "[daemon]\nworker_cpus = near:", "expected any, a list" },
        { "[network]\nlisten = 10.0.0.1", "expected ADDRESS:PORT" },
        { "[network]\nlisten = ib0:65536", "expected ADDRESS:PORT" },
        { "[network]\nlisten = 0.0.0.0:7470", "cannot dial a wildcard" },
        { "[network]\nlisten = [::]:7470", "cannot dial a wildcard" },
        { "[network]\nlisten = *:7470", "neither an IP address nor an interface" },
        { "[network]\nlisten = 10.0.0.256:1", "not an IPv4 address" },
        { "[network]\nlisten = ib0:1,", "expected ADDRESS:PORT" },
        { "[network]\nlisten = a:1,b:1,c:1,d:1,e:1", "at most 4 addresses" },
        { "[network]\nlisten = ib0:1, ib0:1", "ib0:1 is named twice" },
        { "[network]\nlisten = ib0:1 ib1:1", "commas between" },
        { "[network]\nchannels = 9", "from 1 to 8, or auto" },
        { "[network]\ntraffic_class = 256", "from 0 to 255, or auto" },
        { "[network]\nservice_level = 16", "from 0 to 15, or auto" },
        { "[network]\nkey_file = cail.key", "starts with /" },
        { "[daemon]\nsocket = ~/s", "~ is not expanded" },
        { "[network]\nlisten = fe80::1", "expected ADDRESS:PORT" },
        { "[tuning]\nalltoall_algorithm = ring", "expected one of auto, pairwise, bruck" },
        { "[tuning]\nallreduce_algorithm = rabensiefner", "did you mean \"rabenseifner\"?" },
        { "[tuning]\ndevice_copy_max = 2M", "expected a whole size from 0 to 1 MiB" },
        { "[limits]\nmax_shared_memory = 64", "expected a size of 1 MiB or more" },
        { "[daemon] workers = 3", "expected [SECTION] on a line of its own" },
        { "[daemon]\nworkers = \033[2J", "workers = \"?[2J\"" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void every_error_is_reported_with_its_line(void **state)
{
    (void)state;
    assert_int_equal(mkdir("c.d", 0700), 0);
    write_text("c.d/50-site.conf", "# site\r\n[daemon]\r\ntimeout = 0\r\n");
    assert_refused("workers = 1\n[deamon]\nassist\n\nlisten = ib0:1\n[network]\ntransprot = tcp\n"
                   "colour = red\nworker = 2\n[misc]\n",
                   "");
    assert_string_equal(
        problems,
        "c:1: \"workers\" belongs in [daemon]; move it below that header\n"
        "c:2: unknown section [deamon]; did you mean [daemon]?\n"
        "c:3: cannot read \"assist\"; expected KEY = VALUE, [SECTION] or # COMMENT\n"
        "c:5: \"listen\" belongs in [network]; move it below that header\n"
        "c:7: unknown key \"transprot\" in [network]; did you mean \"transport\"?\n"
        "c:8: unknown key \"colour\" in [network]; see cail.conf(5)\n"
        "c:9: unknown key \"worker\" in [network]; did you mean \"workers\" in [daemon]?\n"
        "c:10: unknown section [misc]; expected [daemon], [network], [tuning] or [limits]\n"
        "c.d/50-site.conf:3: timeout = \"0\": expected 1 to 3600 seconds\n");
}

static void what_is_no_text_file_is_refused(void **state)
{
    (void)state;
    assert_load_refused("missing", "missing: cannot read this file: No such file");
    assert_load_refused(".", "Is a directory");
    write_bytes("c", "\xff\xfe#\0\n\0", 6);
    assert_load_refused("c", "save it as UTF-8");
    assert_int_equal(truncate("c", (1 << 20) + 1), 0);
    assert_load_refused("c", "over the limit of 1 MiB");
}

static void drop_ins_apply_in_name_order(void **state)
{
    (void)state;
    assert_int_equal(mkdir("c.d", 0700), 0);
    write_text("c.d/20-b.conf", "[daemon]\nworkers = 4\n");
    write_text("c.d/10-a.conf", "[daemon]\nworkers = 3\ntimeout = 30\n[network]\nlisten =\n");
    write_text("c.d/30-c.conf.dpkg-old", "[daemon]\nworkers = 5\n");
    write_text("c.d/.#40-d.conf", "an editor's lock");

    struct config config =
        accepted("[daemon]\nworkers = 1\nassist = no\n[network]\nlisten = ib0:1\n");
    assert_int_equal(config.workers, 4);
    assert_int_equal(config.timeout_s, 30);
    assert_false(config.assist);
    assert_string_equal(config.listen, "");
}

static void note_key(void *keys, const char *key)
{
    fprintf(keys, "%s ", key);
}

static void a_reload_holds_what_needs_a_restart(void **state)
{
    (void)state;
    struct config running = config_defaults, expected = every_key;
    char held[256] = "";
    FILE *keys = fmemopen(held, sizeof(held), "w");

    config_reload(&running, &config_defaults, note_key, keys);
    config_reload(&running, &every_key, note_key, keys);
    fclose(keys);
    assert_string_equal(held, "socket workers worker_cpus listen key_file transport channels "
                              "traffic_class service_level relaxed_ordering ");

    memcpy(expected.socket, config_defaults.socket, CONFIG_TEXT_MAX);
    memcpy(expected.worker_cpus, config_defaults.worker_cpus, CONFIG_TEXT_MAX);
    memcpy(expected.listen, config_defaults.listen, CONFIG_TEXT_MAX);
    memcpy(expected.key_file, config_defaults.key_file, CONFIG_TEXT_MAX);
    expected.workers = config_defaults.workers;
    expected.transport = config_defaults.transport;
    expected.channels = expected.traffic_class = expected.service_level = CONFIG_AUTO;
    expected.relaxed_ordering = true;
    assert_same_settings(&running, &expected);
}

static void auto_channels_follow_the_addresses_and_listed_processors(void **state)
{
    (void)state;
    static const struct {
        const char *listen, *worker_cpus;
        unsigned channels;
    } cases[] = { { "", "0-7", 1 },        { "a:1", "3", 1 },          { "a:1", "1,3-4", 3 },
                  { "a:1", "0-63", 4 },    { "a:1, b:1", "3", 2 },     { "a:1,b:1", "0-2", 2 },
                  { "a:1,b:1", "0-7", 4 }, { "a:1,b:1,c:1", "0-7", 3 } };
    struct config config = config_defaults;

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        snprintf(config.listen, sizeof(config.listen), "%s", cases[i].listen);
        snprintf(config.worker_cpus, sizeof(config.worker_cpus), "%s", cases[i].worker_cpus);
        assert_int_equal(config_channels(&config), cases[i].channels);
    }
}

static void auto_channels_without_a_list_follow_the_allowed_processors(void **state)
{
    (void)state;
    struct config config = config_defaults;
    cpu_set_t allowed, fewer;

    snprintf(config.listen, sizeof(config.listen), "a:1");
    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    CPU_ZERO(&fewer);
    for (size_t processor = 0; processor < CPU_SETSIZE && CPU_COUNT(&fewer) < 5; processor++) {
        if (!CPU_ISSET(processor, &allowed))
            continue;
        CPU_SET(processor, &fewer);
        assert_int_equal(sched_setaffinity(0, sizeof(fewer), &fewer), 0);
        assert_int_equal(config_channels(&config), CPU_COUNT(&fewer) < 4 ? 1 : 4);
    }
    assert_int_equal(sched_setaffinity(0, sizeof(allowed), &allowed), 0);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, enter_folder, leave_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_empty_file_gives_the_defaults),
        TEST(every_key_reaches_its_field_and_is_printed_back),
        TEST(every_setting_of_a_collective_is_a_key),
        TEST(untidy_files_read_like_a_clean_one),
        TEST(a_long_comment_hides_all_of_its_text),
        TEST(a_long_setting_is_whole_or_refused),
        TEST(sizes_take_units),
        TEST(bad_values_say_what_was_expected),
        TEST(every_error_is_reported_with_its_line),
        TEST(what_is_no_text_file_is_refused),
        TEST(drop_ins_apply_in_name_order),
        TEST(a_reload_holds_what_needs_a_restart),
        TEST(auto_channels_follow_the_addresses_and_listed_processors),
        TEST(auto_channels_without_a_list_follow_the_allowed_processors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
