/*
 * A client names its CUDA memory to the daemon by slots. Each has a word in the segment's header,
 * which counts the client's calls that need it. The daemon can open an IPC handle again, but not
 * VMM memory, since a descriptor that it kept would keep freed memory allocated. So it lets go of
 * that only by changing the word from 0 to DEVICE_SLOT_EMPTIED, and the client then exports it
 * again.
 */
#pragma once

#define DEVICE_SLOTS 64
#define DEVICE_SLOT_EMPTIED (1U << 31)
