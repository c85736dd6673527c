#include "tests/client/node.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "proto/message.h"
#include "tests/client/children.h"
#include "tests/client/require.h"

static char folder[32];
static unsigned nodes_made;

static void make_folder(void)
{
    char key[32];
    char path[64];

    strcpy(folder, "/tmp/cail-client.XXXXXX");
    require(mkdtemp(folder) && chmod(folder, 0755) == 0);
    snprintf(path, sizeof(path), "%s/key", folder);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require_equal(getrandom(key, sizeof(key), 0), sizeof(key));
    require_equal(write(fd, key, sizeof(key)), sizeof(key));
    close(fd);
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void nodes_remove_files(void)
{
    if (*folder)
        nftw(folder, remove_file, 4, FTW_DEPTH | FTW_PHYS);
    *folder = '\0';
}

static json_t *try_to_ask(const struct node *node, const char *command)
{
    struct message message;
    struct message_fds fds;
    struct error err;
    json_t *answer = NULL;

    int fd = socket_connect(node->socket, &err);
    if (fd < 0)
        return NULL;
    message_init(&message, MESSAGE_COMMAND);
    snprintf(message.text, sizeof(message.text), "%s", command);
    if (message_call(fd, &message, NULL, &fds, PATIENCE_NS, &err) == 0 && fds.count == 1)
        answer = json_loadfd(fds.fd[0], 0, NULL);
    message_fds_close(&fds);
    close(fd);
    return answer;
}

json_t *node_ask(const struct node *node, const char *command)
{
    json_t *answer = try_to_ask(node, command);
    require(answer);
    return answer;
}

void node_restart(struct node *node)
{
    json_t *status;

    node->pid = child_fork(0);
    if (node->pid == 0) {
        dup2(open(node->log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644), STDERR_FILENO);
        closefrom(STDERR_FILENO + 1);
        execlp("caild", "caild", "-c", node->config, NULL);
        _exit(127);
    }
    require_soon((status = try_to_ask(node, "status")) || child_has_ended(node->pid));
    if (!status)
        require_failed(__FILE__, __LINE__, "caild did not start; is it in PATH?");
    json_decref(status);
}

struct node node_start(const char *settings)
{
    struct node node;

    if (!*folder)
        make_folder();
    snprintf(node.socket, sizeof(node.socket), "%s/%u.sock", folder, nodes_made);
    snprintf(node.config, sizeof(node.config), "%s/%u.conf", folder, nodes_made);
    snprintf(node.log, sizeof(node.log), "%s/%u.log", folder, nodes_made++);

    FILE *config = fopen(node.config, "we");
    require(config);
    fprintf(config, "[network]\nkey_file = %s/key\n[daemon]\nsocket = %s\n%s\n", folder,
            node.socket, settings);
    require_ok(fclose(config));
    node_restart(&node);
    return node;
}

/* Prints the lines too if @show is set. */
static long count_lines(const char *path, const char *part, bool show)
{
    FILE *file = fopen(path, "re");
    char line[1200];
    long count = 0;

    require(file);
    while (fgets(line, sizeof(line), file)) {
        count += strstr(line, part) != NULL;
        if (show)
            fprintf(stderr, "# %s", line);
    }
    fclose(file);
    return count;
}

void node_stop(const struct node *node)
{
    kill(node->pid, SIGTERM);
    int status = child_wait(node->pid);
    if (status != 0)
        count_lines(node->log, "", true);
    require_equal(status, 0);
}

long node_count(const struct node *node, const char *path)
{
    json_t *stats = node_ask(node, "stats");
    const json_t *value = stats;

    for (const char *key = path; *key; key += *key == '.') {
        size_t length = strcspn(key, ".");
        value = json_object_getn(value, key, length);
        key += length;
    }
    require(json_is_integer(value));
    long count = json_integer_value(value);
    json_decref(stats);
    return count;
}

long node_logged(const struct node *node, const char *part)
{
    return count_lines(node->log, part, false);
}

pid_t node_worker(const struct node *node)
{
    char pattern[48];
    glob_t names;
    pid_t worker = 0;

    snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/comm", node->pid);
    require_ok(glob(pattern, 0, NULL, &names));
    for (char **name = names.gl_pathv; *name && worker == 0; name++)
        if (count_lines(*name, "caild-worker", false) > 0)
            worker = (pid_t)strtol(*name + strcspn(pattern, "*"), NULL, 10);
    globfree(&names);
    require(worker > 0);
    return worker;
}

long node_descriptors(const struct node *node)
{
    char path[32];
    long count = 0;

    snprintf(path, sizeof(path), "/proc/%d/fd", node->pid);
    DIR *directory = opendir(path);
    require(directory);
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

long node_client_mappings(const struct node *node)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/maps", node->pid);
    return count_lines(path, "/memfd:", false);
}

long node_resident_kib(const struct node *node)
{
    char path[32];
    char text[128];

    snprintf(path, sizeof(path), "/proc/%d/statm", node->pid);
    FILE *file = fopen(path, "re");
    require(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strtol(text + strcspn(text, " "), NULL, 10) * getpagesize() / 1024;
}
