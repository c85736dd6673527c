/* Where in the program a call was made: its first return address outside MPI's bindings and tools.
 */
#pragma once

extern _Thread_local const void *current_site;

/* Set it, in a function that will return to @address with its stack pointer at @frame. */
void site_note(const void *address, const void *const *frame);
#define SITE_NOTE() site_note(__builtin_return_address(0), __builtin_dwarf_cfa())
