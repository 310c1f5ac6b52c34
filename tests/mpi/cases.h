/* An MPI program that knows nothing of Fanwire. Its arguments name the cases to run. */
#ifndef TEST_MPI_CASES_H
#define TEST_MPI_CASES_H

#include <mpi.h>
#include <stdatomic.h>
#include <stddef.h>

#define CHECK(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

enum { KIB = 1 << 10, MIB = 1 << 20 };

extern int rank, size;
extern const char *program;

/* Broadcasts that Fanwire should have carried here. Printed at the end, for comparing with its
 * report. */
extern atomic_int expected;

[[noreturn]] void give_up(const char *file, int line, const char *condition);
void *allocate(size_t length);
void fill(unsigned char *bytes, size_t length, unsigned seed);

/* Broadcasts `length` bytes, and checks them and those around them. */
void broadcast(MPI_Comm comm, int root, int length);
/* The same, and counts it as expected. */
void carry(MPI_Comm comm, int root, int length);

void test_datatypes(void);
void test_huge(void);
void test_huge_element(void);

void test_bad_arguments(void);
void test_mismatch(void);
void test_no_memory(void);
void test_frozen(void);

#endif
