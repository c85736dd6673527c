/* doctor: run every check and report. It changes nothing, and needs no daemon. */
#include "caild/cailctl/doctor.h"

#include <pwd.h>
#include <unistd.h>

static const struct {
    const char *name, *label, *colour;
} verdicts[VERDICT_COUNT] = {
    [VERDICT_OK] = { "ok", "ok", "\033[32m" },
    [VERDICT_SKIP] = { "skip", "skip", "\033[2m" },
    [VERDICT_WARN] = { "warn", "warn", "\033[33m" },
    [VERDICT_FAIL] = { "fail", "FAIL", "\033[1;31m" },
};

static void examine(struct node *node)
{
    const struct arguments *arguments = node->arguments;

    if (daemon_ask(arguments->socket, "status", arguments->timeout_ns, &node->status,
                   &node->no_status) < 0) {
        json_decref(node->status);
        node->status = NULL;
    }
    node->config_path =
        arguments->config ? arguments->config : json_string_value(get(node->status, "config"));
    config_load_leniently(node->config_path, &node->config);

    const struct passwd *service = arguments->config ? NULL : getpwnam(SERVICE_USER);
    if (node->status)
        node->daemon_uid = (uid_t)get_integer(node->status, "uid");
    else
        node->daemon_uid = service ? service->pw_uid : geteuid();
}

static void print_finding(const char *name, const struct finding *finding)
{
    bool colour = isatty(STDOUT_FILENO);

    printf("%s%-4s%s  %-7s  %s\n", colour ? verdicts[finding->verdict].colour : "",
           verdicts[finding->verdict].label, colour ? "\033[0m" : "", name, finding->detail.text);
    if (*finding->fix.text)
        printf("%15sfix: %s\n", "", finding->fix.text);
}

static void print_summary(json_t *report)
{
    printf("%lld failed, %s\n", get_integer(report, "failed"),
           format_plural(get_integer(report, "warnings"), "warning").text);
}

int command_doctor(const struct arguments *arguments)
{
    struct node node = { .arguments = arguments };
    int counts[VERDICT_COUNT] = { 0 };
    json_t *checks = json_array();

    examine(&node);
    for (const struct check *check = doctor_checks; check->name; check++) {
        struct finding finding = check->run(&node);
        counts[finding.verdict]++;
        if (!arguments->json)
            print_finding(check->name, &finding);
        json_array_append_new(checks, json_pack("{ssssssss?}", "name", check->name, "result",
                                                verdicts[finding.verdict].name, "detail",
                                                finding.detail.text, "fix",
                                                *finding.fix.text ? finding.fix.text : NULL));
    }

    json_t *report = json_pack("{sosisi}", "checks", checks, "failed", counts[VERDICT_FAIL],
                               "warnings", counts[VERDICT_WARN]);
    show(arguments, report, print_summary);
    json_decref(report);
    json_decref(node.status);
    return counts[VERDICT_FAIL] > 0 ? EXIT_FAILED : EXIT_OK;
}
