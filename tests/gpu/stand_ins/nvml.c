/* A stand-in for libnvidia-ml.so.1, so that the real pynvml binding runs without a GPU.
 *
 * STAND_IN_CARDS is "COUNT MEMORY_MIB NAME". A stand-in engine holds card N by touching the file
 * $STAND_IN_STATE/N, which has its process id. As with a real driver, the memory stays taken for a
 * moment after the process has gone. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };
static const double RELEASE_S = 0.8;
static const unsigned POWER_MW = 300000;

typedef uintptr_t Device; /* its index plus one, since a handle is never null */
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; unsigned long long used; unsigned instance, compute_instance; } Process;

static unsigned count, memory_mib;
static char card[96];

static double now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

/* The process that holds the card's memory, or 0. */
static int holder(Device device) {
  char path[4096];
  struct stat about;
  int pid = 0;
  snprintf(path, sizeof path, "%s/%u", getenv("STAND_IN_STATE"), (unsigned)device - 1);
  if (stat(path, &about) || now_s() - about.st_mtim.tv_sec - about.st_mtim.tv_nsec / 1e9 > RELEASE_S) return 0;
  FILE *file = fopen(path, "r");
  if (fscanf(file, "%d", &pid) != 1) pid = 0;
  fclose(file);
  return pid;
}

int nvmlInitWithFlags(unsigned flags) {
  const char *cards = getenv("STAND_IN_CARDS");
  return cards && sscanf(cards, "%u %u %95[^\n]", &count, &memory_mib, card) == 3 ? SUCCESS : DRIVER_NOT_LOADED;
}

int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "580.65"), SUCCESS; }
int nvmlSystemGetCudaDriverVersion(int *version) { return *version = 13000, SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *found) { return *found = count, SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
  return index < count ? (*device = index + 1, SUCCESS) : INVALID_ARGUMENT;
}

int nvmlDeviceGetName(Device device, char *text, unsigned size) {
  return snprintf(text, size, "%s (stand-in)", card), SUCCESS;
}

int nvmlDeviceGetUUID(Device device, char *text, unsigned size) {
  return snprintf(text, size, "GPU-%08x-0000-0000-0000-000000000000", (unsigned)device - 1), SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Device device, Memory *memory) {
  memory->total = (unsigned long long)memory_mib << 20;
  memory->used = holder(device) ? memory->total / 10 * 9 : 500ull << 20;
  memory->free = memory->total - memory->used;
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *size, Process *processes) {
  int pid = holder(device);
  unsigned room = *size;
  *size = pid && !kill(pid, 0);
  if (*size > room) return INSUFFICIENT_SIZE;
  if (*size) processes[0] = (Process){.pid = pid};
  return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Device device, Utilization *rates) {
  return *rates = (Utilization){.gpu = holder(device) ? 80 : 0}, SUCCESS;
}

int nvmlDeviceGetPowerUsage(Device device, unsigned *milliwatts) { return *milliwatts = POWER_MW, SUCCESS; }

int nvmlDeviceGetTotalEnergyConsumption(Device device, unsigned long long *millijoules) {
  return *millijoules = now_s() * POWER_MW, SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device device, unsigned long long *reasons) {
  return *reasons = 0x04, SUCCESS; /* the software power cap, at which a busy card lives */
}
