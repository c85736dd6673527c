#include "caild/engine/guarded_write.h"

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)

#include <sys/rseq.h>

bool guarded_write_exists(void)
{
    return __rseq_size > 0;
}

/*
 * The test and the copy are one restartable sequence, from 3 to 4. If the thread is stopped or
 * preempted inside it, the kernel resumes it at 5. The registers of the copy say how far it has
 * come.
 */
void guarded_copy(void *to, const void *from, size_t bytes, const _Atomic uint64_t *word,
                  uint64_t expected)
{
    __asm__ volatile(".pushsection .data.rel.ro, \"aw\"\n"
                     ".balign 32\n"
                     "1: .long 0, 0\n"
                     "   .quad 3f, 4f - 3f, 5f\n"
                     ".popsection\n"
                     "2: leaq 1b(%%rip), %%rax\n"
                     "   movq %%rax, %%fs:(%[sequence])\n"
                     "3: cmpq %[expected], (%[word])\n"
                     "   jne 4f\n"
                     "   rep movsb\n"
                     "4: jmp 6f\n"
                     "   .long %c[signature]\n"
                     "5: jmp 2b\n"
                     "6: movq $0, %%fs:(%[sequence])\n"
                     : "+&D"(to), "+&S"(from), "+&c"(bytes)
                     : [sequence] "r"(__rseq_offset + (ptrdiff_t)offsetof(struct rseq, rseq_cs)),
                       [word] "r"(word), [expected] "r"(expected), [signature] "i"(RSEQ_SIG)
                     : "rax", "cc", "memory");
}

#else

#include <stdlib.h>

bool guarded_write_exists(void)
{
    return false;
}

void guarded_copy(void *to, const void *from, size_t bytes, const _Atomic uint64_t *word,
                  uint64_t expected)
{
    (void)to, (void)from, (void)bytes, (void)word, (void)expected;
    abort();
}

#endif
