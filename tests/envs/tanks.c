/* Two coupled tanks, as a co-simulation FMU. FMI is 2 or 3. The references are fmus.py's. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

enum { PUMP, UPPER, LOWER, LEAK, UPPER_START, LOWER_START, REWARD, BRIM, DRAIN, TIME, BOTH, COUNT };
enum { OK, WARNING, DISCARD, ERROR };
typedef struct { double x[COUNT]; bool is_running; } Tanks;

static int reset(Tanks *t) {
    *t = (Tanks){.x = {[LEAK] = 0.3, [UPPER_START] = 0.5, [LOWER_START] = 0.2, [BRIM] = 100}};
    return OK;
}
static Tanks *instantiate(void) { Tanks *t = malloc(sizeof *t); reset(t); return t; }
static int start(Tanks *t) {
    if (t->is_running) return ERROR;
    t->x[UPPER] = t->x[UPPER_START], t->x[LOWER] = t->x[LOWER_START], t->is_running = true;
    return OK;
}
static int set(Tanks *t, unsigned reference, double value) {
    if (t->is_running && reference != PUMP && reference != DRAIN) return ERROR;
    t->x[reference] = value;
    return OK;
}
static int step(Tanks *t, double time, double size) {
    double *x = t->x;
    if (!t->is_running || fabs(time - x[TIME]) > 1e-9 || x[LEAK] < 0) return ERROR;
    for (int i = 0; i < 5; i++) {
        double between = 0.5 * sqrt(x[UPPER]), out = (x[LEAK] + x[DRAIN]) * sqrt(x[LOWER]);
        x[UPPER] = fmax(x[UPPER] + size / 5 * (x[PUMP] - between), 0);
        x[LOWER] = fmax(x[LOWER] + size / 5 * (between - out), 0);
    }
    x[TIME] += size, x[REWARD] = -fabs(x[LOWER] - 1);
    return OK;
}
#define EACH for (size_t i = 0; i < n; i++)
#define ACCESS(get, put, type, ...) \
    int get(Tanks *t, unsigned *r, size_t n, type *v, ##__VA_ARGS__) { \
        EACH if (r[i] == BOTH) *v++ = t->x[UPPER], *v++ = t->x[LOWER]; else *v++ = t->x[r[i]]; \
        return OK; \
    } \
    int put(Tanks *t, unsigned *r, size_t n, type *v, ##__VA_ARGS__) { \
        EACH if (set(t, r[i], v[i])) return ERROR; \
        return OK; \
    }

#if FMI == 2
Tanks *fmi2Instantiate(void) { return instantiate(); }
void fmi2FreeInstance(Tanks *t) { free(t); }
int fmi2Reset(Tanks *t) { return reset(t); }
int fmi2ExitInitializationMode(Tanks *t) { return start(t); }
int fmi2DoStep(Tanks *t, double time, double size) {
    int status = step(t, time, size);
    return status == OK && t->x[LOWER] > t->x[BRIM] ? DISCARD : status;
}
int fmi2GetBooleanStatus(Tanks *t, int kind, int *value) {
    *value = t->x[LOWER] > t->x[BRIM];
    return OK;
}
ACCESS(fmi2GetReal, fmi2SetReal, double)
ACCESS(fmi2GetBoolean, fmi2SetBoolean, int)
#else
Tanks *fmi3InstantiateCoSimulation(void) { return instantiate(); }
void fmi3FreeInstance(Tanks *t) { free(t); }
int fmi3Reset(Tanks *t) { return reset(t); }
int fmi3ExitInitializationMode(Tanks *t) { return start(t); }
int fmi3DoStep(Tanks *t, double time, double size, bool forgets, bool *event, bool *ends) {
    int status = step(t, time, size);
    *ends = t->x[LOWER] > t->x[BRIM];
    return status;
}
ACCESS(fmi3GetFloat64, fmi3SetFloat64, double, size_t values)
ACCESS(fmi3GetBoolean, fmi3SetBoolean, bool, size_t values)
#endif
