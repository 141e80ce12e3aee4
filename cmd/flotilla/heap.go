package main

// heapFloor counts as live, so the garbage collector lets that much more garbage gather. A router or
// worker keeps only a few megabytes, and would collect every few hundred requests. Its own pages are never touched.
var heapFloor = make([]byte, 8<<20) //nolint:unused // it has only to exist
