! Two call sites behind one of MPI's Fortran bindings. Rank 1 is late at the second.
subroutine punctual_sum(total)
    use mpi
    integer :: total, error
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
end subroutine

subroutine late_sum(total, rank)
    use mpi
    integer :: total, rank, error
    if (rank == 1) call sleep(1)
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
end subroutine

program late
    use mpi
    integer :: total = 1, rank, error
    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call punctual_sum(total)
    call late_sum(total, rank)
    call punctual_sum(total)
    if (total /= 8) error stop
    call MPI_Finalize(error)
end program
