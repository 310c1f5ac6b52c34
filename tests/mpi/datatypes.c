/* Datatypes that differ between ranks, and broadcasts of more than 2 GiB. */
#include "cases.h"

#include <stdlib.h>
#include <string.h>

enum { INTS = 6000, ROOM = 8 * INTS * sizeof(int), KINDS = 17 };

/* INTS integers, laid out in one way. */
struct layout {
    void *buffer;
    int count;
    MPI_Datatype type;
};

static MPI_Datatype resized(MPI_Datatype type, MPI_Aint extent)
{
    MPI_Datatype result;

    MPI_Type_create_resized(type, 0, extent, &result);
    return result;
}

/* Two halves of INTS / 2, at these places. */
static MPI_Datatype halves(MPI_Aint first, MPI_Aint second)
{
    MPI_Datatype type;

    MPI_Type_create_struct(2, (int[]){INTS / 2, INTS / 2}, (MPI_Aint[]){first, second},
                           (MPI_Datatype[]){MPI_INT, MPI_INT}, &type);
    return type;
}

static struct layout lay_out(int kind, char *room)
{
    struct layout it = {room + ROOM / 2, 1, MPI_DATATYPE_NULL};
    MPI_Aint half = INTS / 2 * sizeof(int), address;
    MPI_Datatype part = MPI_DATATYPE_NULL;

    MPI_Get_address(it.buffer, &address);
    switch (kind) {
    case 0:
        it.count = INTS;
        MPI_Type_dup(MPI_INT, &it.type);
        break;
    case 1:
        it.count = INTS / 3;
        MPI_Type_contiguous(3, MPI_INT, &it.type);
        break;
    case 2:
        MPI_Type_vector(INTS / 2, 2, 2, MPI_INT, &it.type);
        break;
    case 3:
        MPI_Type_vector(INTS / 2, 2, 3, MPI_INT, &it.type);
        break;
    case 4: /* no gaps, but backwards */
        MPI_Type_vector(INTS, 1, -1, MPI_INT, &it.type);
        break;
    case 5:
        MPI_Type_create_hvector(2, INTS / 2, -half, MPI_INT, &it.type);
        break;
    case 6: /* one run, which begins before the buffer */
        it.type = halves(-40, half - 40);
        break;
    case 7: /* no gaps, but swapped */
        it.type = halves(half, 0);
        break;
    case 8:
        it.buffer = MPI_BOTTOM;
        it.type = halves(address, address + half);
        break;
    case 9:
        it.buffer = MPI_BOTTOM;
        it.type = halves(address + half + 4, address);
        break;
    case 10:
        it.count = INTS;
        it.type = resized(MPI_INT, 2 * sizeof(int));
        break;
    case 11:
        it.count = INTS;
        it.type = resized(MPI_INT, -(MPI_Aint)sizeof(int));
        break;
    case 12: /* a swap inside something that looks plain */
        MPI_Type_indexed(2, (int[]){1, 1}, (int[]){1, 0}, MPI_INT, &part);
        MPI_Type_contiguous(INTS / 2, part, &it.type);
        break;
    case 13: /* a matrix, transposed */
        it.count = 60;
        MPI_Type_vector(100, 1, 60, MPI_INT, &part);
        it.type = resized(part, sizeof(int));
        break;
    case 14:
        MPI_Type_create_subarray(2, (int[]){70, 120}, (int[]){60, 100}, (int[]){3, 5}, MPI_ORDER_C,
                                 MPI_INT, &it.type);
        break;
#if MPI_VERSION >= 4
    case 15:
        MPI_Type_vector_c(INTS, 1, -1, MPI_INT, &part);
        MPI_Type_dup(part, &it.type);
        break;
#endif
    default:
        MPI_Type_create_hvector(2, INTS / 2, half, MPI_INT, &it.type);
    }
    if (part != MPI_DATATYPE_NULL)
        MPI_Type_free(&part);
    MPI_Type_commit(&it.type);
    return it;
}

/* MPI_Ibcast is always the host's, and so shows what should happen, also to the gaps. */
static void compare_with_host(struct layout layout, char *room, int root)
{
    char *want = allocate(ROOM);
    MPI_Request request;

    fill((unsigned char *)room, ROOM, rank);
    MPI_Ibcast(layout.buffer, layout.count, layout.type, root, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    memcpy(want, room, ROOM);
    fill((unsigned char *)room, ROOM, rank);
    MPI_Bcast(layout.buffer, layout.count, layout.type, root, MPI_COMM_WORLD);
    expected++;
    CHECK(!memcmp(room, want, ROOM));
    free(want);
}

void test_datatypes(void)
{
    const MPI_Datatype padded[] = {MPI_DOUBLE_INT, MPI_SHORT_INT, MPI_LONG_DOUBLE_INT};
    char *room = allocate(ROOM);

    for (int turn = 0; turn < 2 * KINDS; turn++) {
        struct layout layout = lay_out((turn + rank * (1 + turn / KINDS * 4)) % KINDS, room);

        compare_with_host(layout, room, turn < KINDS ? 0 : size - 1);
        MPI_Type_free(&layout.type);
    }
    for (int i = 0; i < 2 * COUNT(padded); i++)
        compare_with_host((struct layout){room, i % 2 ? 1000 : 1, padded[i / 2]}, room, 0);
    free(room);
}

#define BLOCK ((size_t)4099 * 256)
#define BLOCKS 2048 /* together 512 KiB more than 2 GiB */

static unsigned char *huge_buffer(size_t stride)
{
    unsigned char *bytes = allocate(BLOCKS * stride);

    for (size_t i = 0; !rank && i < BLOCKS; i++) /* the root's other pages cost nothing */
        fill(bytes + i * stride + i * 509, 64, i);
    return bytes;
}

static void check_huge(unsigned char *bytes, size_t stride)
{
    unsigned char want[64];

    for (size_t i = 0; i < BLOCKS; i++) {
        fill(want, sizeof(want), i);
        CHECK(!memcmp(bytes + i * stride + i * 509, want, sizeof(want)));
    }
    expected++;
    free(bytes);
}

void test_huge(void)
{
    unsigned char *bytes = huge_buffer(BLOCK);

#if MPI_VERSION >= 4
    MPI_Bcast_c(bytes, BLOCKS * BLOCK, MPI_BYTE, 0, MPI_COMM_WORLD);
#else
    MPI_Bcast(bytes, BLOCKS * BLOCK / sizeof(double), MPI_DOUBLE, 0, MPI_COMM_WORLD);
#endif
    check_huge(bytes, BLOCK);
}

/* With gaps: one element of it all at the root, and many elements at the others. */
void test_huge_element(void)
{
    unsigned char *bytes = huge_buffer(BLOCK + 8);
    MPI_Datatype block, type;

    MPI_Type_contiguous(BLOCK, MPI_BYTE, &block);
    if (rank)
        type = resized(block, BLOCK + 8);
    else
        MPI_Type_create_hvector(BLOCKS, 1, BLOCK + 8, block, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(bytes, rank ? BLOCKS : 1, type, 0, MPI_COMM_WORLD);
    MPI_Type_free(&type);
    MPI_Type_free(&block);
    check_huge(bytes, BLOCK + 8);
}
