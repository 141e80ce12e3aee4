package link

// Go's monitor thread sleeps while a process is idle, but any call into ZeroMQ or the kernel wakes it,
// and it then looks round every 20 µs. A process that is woken for each token spent over a tenth
// of its CPU on that. Go has no setting for it, so the thread gets a timer slack of 5 ms: half the
// period that it settles at in a process that is never idle.
//
// Without privileges a thread's slack can only be inherited. The monitor is the first thread that Go
// starts. All others, and so the engine, keep the slack that the process began with.

/*
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#include <pthread.h>
#include <sys/prctl.h>

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *arg) {
	static long usual; // set while there is one thread
	long own = prctl(PR_GET_TIMERSLACK, 0L, 0L, 0L, 0L), slack = usual;
	if (own <= 0) { // a real-time thread, or a sandbox without the call
		return __real_pthread_create(thread, attr, run, arg);
	}
	if (usual == 0) {
		usual = own;
		slack = 5000000;
	}
	prctl(PR_SET_TIMERSLACK, slack, 0L, 0L, 0L);
	int err = __real_pthread_create(thread, attr, run, arg);
	prctl(PR_SET_TIMERSLACK, own, 0L, 0L, 0L);
	return err;
}
*/
import "C"
