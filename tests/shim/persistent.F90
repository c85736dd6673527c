! Persistent collectives through mpif.h and mpi_f08. A rank offloads 4 allreduces and 4 allgathervs.
#ifdef MPICH
#define ALLREDUCE_INIT MPI_Allreduce_init
#define ALLGATHERV_INIT MPI_Allgatherv_init
#else
#define ALLREDUCE_INIT MPIX_Allreduce_init
#define ALLGATHERV_INIT MPIX_Allgatherv_init
#endif

#ifndef REQUEST
program persistent
    use mpi_f08
    call MPI_Init()
    call with_integers
    call with_types
    call MPI_Finalize()
end program

subroutine with_integers
    implicit none
    include 'mpif.h'
#define REQUEST integer
#include "persistent.F90"
end subroutine

subroutine with_types
    use mpi_f08
#ifndef MPICH
    use mpi_f08_ext
#endif
    implicit none
#undef REQUEST
#define REQUEST type(MPI_Request)
#include "persistent.F90"
end subroutine

#else
    REQUEST :: requests(2)
    integer, volatile :: total(3), mine(2), gathered(3)
    integer :: counts(2) = [1, 2], offsets(2) = [2, 0], rank, round, ierror

    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
    call ALLREDUCE_INIT(MPI_IN_PLACE, total, 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, &
                        MPI_INFO_NULL, requests(1), ierror)
    call ALLGATHERV_INIT(mine, rank + 1, MPI_INTEGER, gathered, counts, offsets, MPI_INTEGER, &
                         MPI_COMM_WORLD, MPI_INFO_NULL, requests(2), ierror)
    do round = 1, 2
        total = [1, 2, 3] * round + rank
        mine = [10, 20] * round + rank
        if (round == 1) then
            call MPI_Start(requests(1 + rank), ierror)
            call MPI_Start(requests(2 - rank), ierror)
            call MPI_Wait(requests(1), MPI_STATUS_IGNORE, ierror)
            call MPI_Wait(requests(2), MPI_STATUS_IGNORE, ierror)
        else
            call MPI_Startall(2, requests, ierror)
            call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
        end if
        if (any(total /= [2, 4, 6] * round + 1)) error stop 'a wrong allreduce'
        if (any(gathered /= [10, 20, 10] * round + [1, 1, 0])) error stop 'a wrong allgatherv'
    end do
    call MPI_Request_free(requests(1), ierror)
    call MPI_Request_free(requests(2), ierror)
#endif
