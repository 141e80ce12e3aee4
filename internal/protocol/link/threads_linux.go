package link

// With cgo, every thread of Go's is also one of the C library's. glibc reserves 64 MiB of address space
// for each one's malloc arena, and `ulimit -s` for its stack: 500 MiB in an idle router on two
// cores. That is free unless `ulimit -v` or `ulimit -d` is set, and then it is most of what the heap could
// have had. Go starts threads before any Go code runs, so this has to be a constructor.

/*
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/resource.h>
#ifdef __GLIBC__
#include <malloc.h>

static int is_limited(int resource) {
	struct rlimit limit;
	return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

__attribute__((constructor)) static void spare_address_space(void) {
	pthread_attr_t threads;
	if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) {
		return;
	}
	mallopt(M_ARENA_MAX, 1);
	if (pthread_attr_init(&threads) == 0) {
		pthread_attr_setstacksize(&threads, 512 << 10); // four times what musl gives
		pthread_setattr_default_np(&threads);
		pthread_attr_destroy(&threads);
	}
}
#endif
*/
import "C"
