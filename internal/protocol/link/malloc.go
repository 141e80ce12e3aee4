package link

/*
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

static void keep_freed_memory(int largest, int total) {
#ifdef __GLIBC__
	mallopt(M_MMAP_THRESHOLD, largest);
	mallopt(M_TRIM_THRESHOLD, total);
#endif
}
*/
import "C"

// keepFreedMemory stops glibc from returning ZeroMQ's copy of each large batch to the
// kernel, and taking a page fault for every 4 KiB of the next.
func keepFreedMemory() { C.keep_freed_memory(2*maxBatch, 8<<20) }
