/*
 * ring_post() against a worker that dozes: take_turn() in engine.c and work() in worker.c.
 * No piece may stay in the ring while the worker ignores its pipeline.
 *
 * Each side has a store buffer, as on x86-64: a store becomes visible at some later time, in
 * order, and a sequentially consistent store or a system call first empties the buffer.
 *
 * Broken variants: NO_RANK_FENCE, NO_WORKER_FENCE, NO_SECOND_LOOK.
 */
#define PIECES 3

byte tail, head;
bool asleep;
bool bell;          /* an edge that epoll has yet to report */
bool polled = true; /* the worker polls the pipeline */
bool posted_all;

chan rank_stores = [PIECES] of { byte };
chan worker_stores = [2] of { bool };

active proctype memory()
{
end:
    do
    :: rank_stores ? tail
    :: worker_stores ? asleep
    od
}

active proctype rank()
{
    byte own_tail;

    do
    :: own_tail < PIECES ->
        own_tail++;
        rank_stores ! own_tail;
#ifndef NO_RANK_FENCE
        empty(rank_stores);
#endif
        if
        :: asleep -> empty(rank_stores); bell = true
        :: else
        fi
    :: else -> break
    od;
    posted_all = true
}

inline set_dozing(value)
{
    worker_stores ! value;
#ifndef NO_WORKER_FENCE
    empty(worker_stores);
#endif
    dozing = value
}

inline advance()
{
    moved = (tail != head);
    head = head + moved
}

active proctype worker()
{
    bool dozing, moved;

    do
    :: polled ->
        advance();
        if
        :: !moved && !dozing -> /* the spin time is over */
            set_dozing(true);
#ifndef NO_SECOND_LOOK
            advance()
#endif
        :: true
        fi;
        if
        :: moved && dozing -> set_dozing(false)
        :: !moved && dozing -> polled = false
        :: else
        fi
    :: bell -> /* answer_bell() */
        bell = false;
        polled = polled || tail != head
    :: timeout ->
        assert(posted_all && head == PIECES);
        break
    od
}
