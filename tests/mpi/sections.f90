! Broadcasts a matrix, and then one row of it, from every rank.
program sections
    use mpi
    implicit none
    integer, parameter :: n = 300
    double precision :: matrix(n, n), wanted(n, n)
    integer :: rank, ranks, root, row, i, error

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    call MPI_Type_vector(n, 1, n, MPI_DOUBLE_PRECISION, row, error)
    call MPI_Type_commit(row, error)
    do root = 0, ranks - 1
        wanted = reshape([(dble(i + root), i = 1, n * n)], [n, n])
        matrix = merge(wanted, 0d0, rank == root)
        call MPI_Bcast(matrix(1, 1), n * n, MPI_DOUBLE_PRECISION, root, MPI_COMM_WORLD, error)
        if (any(matrix /= wanted)) error stop 'the matrix differs'

        wanted(7, :) = -wanted(7, :)
        if (rank == root) matrix = wanted
        call MPI_Bcast(matrix(7, 1), 1, row, root, MPI_COMM_WORLD, error)
        if (any(matrix /= wanted)) error stop 'the row differs'
    end do
    print '(a, i0, a, i0)', 'rank ', rank, ' expects ', 2 * ranks
    call MPI_Finalize(error)
end program
