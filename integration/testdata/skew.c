// Preloaded into a server, this moves its wall clock by SKEW seconds.
// libfaketime would do the same, but deadlocks with the server's allocator.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
	int result = syscall(SYS_clock_gettime, clock, now);
	if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += SKEW;
	return result;
}

int gettimeofday(struct timeval *now, void *zone) {
	int result = syscall(SYS_gettimeofday, now, zone);
	now->tv_sec += SKEW;
	return result;
}

// A deadline goes back to the kernel's time, unless it is so small that it counts from the boot.
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline) {
	static typeof(pthread_cond_timedwait) *original;
	if (!original) original = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
	struct timespec real = *deadline;
	if (real.tv_sec > 1000000000) real.tv_sec -= SKEW;
	return original(condition, mutex, &real);
}
