/*
 * One checked call of two chunks, on two nodes of two and one ranks: the progress word of
 * progress.h, cancel_all() in request.c and the closing vote in the shim's closing.c.
 *
 * Across nodes no rank runs a chunk; the simulation covers those that do.
 *
 * A daemon may die before any step. A rank may give up on its daemon at any time, which covers a
 * freeze of any length: the daemon's next step can come arbitrarily late. The ranks' buffers are
 * shared, so the daemon writes them directly. A rank that never ends is an invalid end state.
 *
 * Broken variants: BLIND_COMMIT, NO_WRITING_MARK, BLIND_STOP, NO_SPOILED_MARK, NO_VOTE.
 */
#define CHUNKS 2
#define RANKS 3

typedef Word { byte committed; bool writing; bool spoiled; bool stopped };

Word word[2];
byte written[2];  /* chunks of which the node's ranks have been written any part */
byte shared[2];   /* chunks whose input the node has sent to the other */
bool gone[2];     /* its sockets have closed */
bool returned[2]; /* a rank of the node has its buffers back */
byte prefix[2] = 255;

byte votes;
bool any_failed;
mtype = { OFFLOADED, RESCUED };
mtype outcome;
bool aborted;

/* Every step of a daemon is one of these. */
#define STEP(action) if :: atomic { action } :: goto die fi

inline begin_write()
{
    ok = !word[node].stopped;
#ifndef NO_WRITING_MARK
    word[node].writing = ok
#endif
}

inline commit()
{
#ifndef BLIND_COMMIT
    ok = !word[node].stopped;
#endif
    word[node].committed = word[node].committed + ok;
    word[node].writing = false;
#ifndef NO_SPOILED_MARK
    word[node].spoiled = !ok
#endif
}

proctype daemon(byte node)
{
    byte chunk;
    bool ok = true;

    do
    :: chunk < CHUNKS && ok ->
        STEP(shared[node] = chunk + 1);
        if
        :: shared[1 - node] > chunk
        :: break /* a stop from the other node, a lost link or a drain */
        fi;
        STEP(begin_write());
        if
        :: ok ->
            STEP(assert(!returned[node]); written[node] = chunk + 1);
            STEP(commit())
        :: else
        fi;
        chunk++
    :: else -> break
    od;
    STEP(word[node].stopped = word[node].stopped || word[node].committed < CHUNKS);
    goto done;
die:
    gone[node] = true;
done:
    skip
}

inline read_word()
{
    d_step {
        seen.committed = word[node].committed;
        seen.writing = word[node].writing;
        seen.spoiled = word[node].spoiled;
        seen.stopped = word[node].stopped
    }
}

/* group_stop(): compare-and-swap until the word is stopped. */
inline stop()
{
#ifdef BLIND_STOP
    read_word();
    d_step {
        word[node].committed = seen.committed;
        word[node].writing = seen.writing;
        word[node].stopped = true
    }
#else
    word[node].stopped = true
#endif
}

inline conclude(mine)
{
    d_step {
        assert(outcome == 0 || outcome == mine);
        outcome = mine
    }
}

proctype rank(byte node)
{
    Word seen;
    bool lost, failed;

    do
    :: !lost -> lost = true; stop()
    :: word[node].committed == CHUNKS || (word[node].stopped && (lost || !word[node].writing)) ->
        read_word();
        if
        :: seen.committed == CHUNKS || (seen.stopped && (lost || !seen.writing)) -> break
        :: else
        fi
    od;
    if
    :: seen.writing && !gone[node] -> /* buffer_unsafe */
        aborted = true;
        goto done
    :: else
    fi;

    d_step {
        returned[node] = true;
        failed = seen.committed < CHUNKS;
        /* The ranks of a node agree; what is committed is there; input_lost misses nothing. */
        assert(prefix[node] == 255 || prefix[node] == seen.committed);
        prefix[node] = seen.committed;
        assert(written[node] >= seen.committed);
        assert(written[node] == seen.committed || seen.writing || seen.spoiled);
        votes++;
        any_failed = any_failed || failed
    }
#ifndef NO_VOTE
    if
    :: votes == RANKS -> failed = any_failed
    :: aborted -> goto done
    fi;
#endif
    conclude((failed -> RESCUED : OFFLOADED));
done:
    skip
}

init
{
    atomic {
        run daemon(0);
        run daemon(1);
        run rank(0);
        run rank(0);
        run rank(1)
    }
}
