/* Runs the habit that is named. */
#include "tests/heap/habits.h"

extern const struct habit first_habit[] __asm__("__start_habits");
extern const struct habit end_of_habits[] __asm__("__stop_habits");

char *volatile block;

int main(int argc, char **argv)
{
    for (const struct habit *habit = first_habit; argc == 2 && habit != end_of_habits; habit++) {
        if (strcmp(argv[1], habit->name) == 0) {
            habit->run();
            return 0;
        }
    }
    fputs("usage: habits CASE, with the shared heap preloaded\n", stderr);
    return 2;
}
