! Each Fortran binding of the shim, in the form chosen by -DFORM: 77, 90 or 2008.
! A rank offloads 13 allreduces, of which 3 are non-blocking, 4 alltoalls and 3 broadcasts,
! and 2 each of the other MPI functions.

#if FORM == 2008
#define HANDLE(kind) type(kind)
#define IERROR
#define ONLY_IERROR
#else
#define HANDLE(kind) integer
#define IERROR , ierror
#define ONLY_IERROR ierror
#endif

program bindings
    use, intrinsic :: iso_c_binding
#if FORM == 2008
    use mpi_f08
#elif FORM == 90
    use mpi
#endif
    implicit none
#if FORM == 77
    include 'mpif.h'
#endif
    integer, parameter :: n = 2000
    integer :: rank, ranks, triangle, ierror, i
    integer :: ramp(n) = [(i, i = 1, n)]

    call MPI_Init(ONLY_IERROR)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
    triangle = ranks * (ranks - 1) / 2
    call reductions
    call transposes
    call broadcasts
    call gathers
    call uneven_blocks
    call constructors
    call pending_constructor
    call allocated_memory
    call MPI_Finalize(ONLY_IERROR)

contains

    subroutine check(right, what)
        logical, intent(in) :: right
        character(*), intent(in) :: what
        if (right) return
        print *, 'rank', rank, 'has a wrong ', what
        call MPI_Abort(MPI_COMM_WORLD, 1, ierror)
    end subroutine

    subroutine reductions
        integer :: whole(n), total(n), pairs(2, n)
        integer(8) :: long(n)
        real :: single(n)
        double precision :: double(n), located(2, n)
        complex :: narrow(n)
        complex(8) :: wide(n)
        logical :: flags(n)

        whole = ramp + rank
        ierror = -1
        call MPI_Allreduce(whole, total, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
        call check(ierror == MPI_SUCCESS .and. all(total == ramp * ranks + triangle), 'integer')
        long = whole * 2_8**33
        call MPI_Allreduce(MPI_IN_PLACE, long, n, MPI_INTEGER8, MPI_SUM, MPI_COMM_WORLD IERROR)
        call check(all(long == total * 2_8**33), 'integer(8)')
        single = real(whole)
        call MPI_Allreduce(MPI_IN_PLACE, single, n, MPI_REAL, MPI_MAX, MPI_COMM_WORLD IERROR)
        call check(all(single == ramp + ranks - 1), 'real')
        double = whole
        call MPI_Allreduce(MPI_IN_PLACE, double, n, MPI_DOUBLE_PRECISION, MPI_SUM, &
                           MPI_COMM_WORLD IERROR)
        call check(all(double == total), 'double precision')
        narrow = cmplx(whole, -whole)
        wide = narrow
        call MPI_Allreduce(MPI_IN_PLACE, narrow, n, MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD IERROR)
        call MPI_Allreduce(MPI_IN_PLACE, wide, n, MPI_DOUBLE_COMPLEX, MPI_SUM, &
                           MPI_COMM_WORLD IERROR)
        call check(all(narrow == cmplx(total, -total)) .and. all(wide == narrow), 'complex')
        flags = mod(ramp, ranks + 1) == rank
        call MPI_Allreduce(MPI_IN_PLACE, flags, n, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD IERROR)
        call check(all(flags .eqv. mod(ramp, ranks + 1) < ranks), 'logical')

        pairs(1, :) = mod(whole, ranks)
        pairs(2, :) = rank
        located = pairs
        call MPI_Allreduce(MPI_IN_PLACE, pairs, n, MPI_2INTEGER, MPI_MINLOC, MPI_COMM_WORLD IERROR)
        call MPI_Allreduce(MPI_IN_PLACE, located, n, MPI_2DOUBLE_PRECISION, MPI_MINLOC, &
                           MPI_COMM_WORLD IERROR)
        call check(all(pairs(1, :) == 0) .and. all(pairs(2, :) == modulo(-ramp, ranks)) .and. &
                   all(located == pairs), 'location')
    end subroutine

    subroutine transposes
        integer, asynchronous, volatile :: sent(n, ranks), received(n, ranks)
        integer :: right(n, ranks)
        integer(MPI_ADDRESS_KIND) :: address(1)
        HANDLE(MPI_Request) :: request
        HANDLE(MPI_Datatype) :: absolute

        do i = 1, ranks
            sent(:, i) = ramp + n * (rank * ranks + i - 1)
            right(:, i) = ramp + n * ((i - 1) * ranks + rank)
        end do
        call MPI_Alltoall(sent, n, MPI_INTEGER, received, n, MPI_INTEGER, MPI_COMM_WORLD IERROR)
        call check(all(received == right), 'alltoall')
        call MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, received, n, MPI_INTEGER, &
                          MPI_COMM_WORLD IERROR)
        call check(all(received == sent), 'alltoall in place')
        call MPI_Ialltoall(sent, n, MPI_INTEGER, received, n, MPI_INTEGER, MPI_COMM_WORLD, &
                           request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
        call check(all(received == right), 'non-blocking alltoall')

        received = 0
        call MPI_Get_address(sent, address(1) IERROR)
        call MPI_Type_create_hindexed(1, [n], address, MPI_INTEGER, absolute IERROR)
        call MPI_Type_commit(absolute IERROR)
        call MPI_Alltoall(MPI_BOTTOM, 1, absolute, received, n, MPI_INTEGER, MPI_COMM_WORLD IERROR)
        call check(all(received == right), 'alltoall from MPI_BOTTOM')
        call MPI_Type_free(absolute IERROR)
    end subroutine

    subroutine broadcasts
        integer, asynchronous, volatile :: values(n)
        integer(MPI_ADDRESS_KIND) :: address(1)
        HANDLE(MPI_Request) :: request
        HANDLE(MPI_Datatype) :: absolute

        values = ramp + rank
        call MPI_Bcast(values, n, MPI_INTEGER, ranks - 1, MPI_COMM_WORLD IERROR)
        call check(all(values == ramp + ranks - 1), 'broadcast')
        values = ramp * (rank + 2)
        call MPI_Ibcast(values, n, MPI_INTEGER, 0, MPI_COMM_WORLD, request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
        call check(all(values == 2 * ramp), 'non-blocking broadcast')

        values = rank - ramp
        call MPI_Get_address(values, address(1) IERROR)
        call MPI_Type_create_hindexed(1, [n], address, MPI_INTEGER, absolute IERROR)
        call MPI_Type_commit(absolute IERROR)
        call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, MPI_COMM_WORLD IERROR)
        call check(all(values == 1 - ramp), 'broadcast at MPI_BOTTOM')
        call MPI_Type_free(absolute IERROR)
    end subroutine

    ! Each is called twice, the second time in place.
    subroutine gathers
        integer :: mine(n), sums(n), blocks(n, ranks), right(n, ranks)

        mine = ramp + n * rank
        right = reshape([(i, i = 1, n * ranks)], [n, ranks])
        call MPI_Allgather(mine, n, MPI_INTEGER, blocks, n, MPI_INTEGER, MPI_COMM_WORLD IERROR)
        call check(all(blocks == right), 'allgather')
        blocks = 0
        blocks(:, rank + 1) = mine
        call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, blocks, n, MPI_INTEGER, &
                           MPI_COMM_WORLD IERROR)
        call check(all(blocks == right), 'allgather in place')

        call MPI_Reduce_scatter_block(right, sums, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD IERROR)
        call MPI_Reduce_scatter_block(MPI_IN_PLACE, blocks, n, MPI_INTEGER, MPI_SUM, &
                                      MPI_COMM_WORLD IERROR)
        call check(all(sums == mine * ranks .and. blocks(:, 1) == sums), 'reduce-scatter')

        call MPI_Reduce(mine, sums, n, MPI_INTEGER, MPI_SUM, 1, MPI_COMM_WORLD IERROR)
        call check(rank /= 1 .or. all(sums == ramp * ranks + n * triangle), 'reduce')
        call MPI_Gather(mine, n, MPI_INTEGER, blocks, n, MPI_INTEGER, 1, MPI_COMM_WORLD IERROR)
        call check(rank /= 1 .or. all(blocks == right), 'gather')
        call MPI_Scatter(blocks, n, MPI_INTEGER, sums, n, MPI_INTEGER, 1, MPI_COMM_WORLD IERROR)
        call check(all(sums == mine), 'scatter')

        if (rank == 0) then
            call MPI_Reduce(MPI_IN_PLACE, sums, n, MPI_INTEGER, MPI_SUM, 0, MPI_COMM_WORLD IERROR)
            call check(all(sums == ramp * ranks + n * triangle), 'reduce in place')
            blocks(:, 1) = mine
            call MPI_Gather(MPI_IN_PLACE, n, MPI_INTEGER, blocks, n, MPI_INTEGER, 0, &
                            MPI_COMM_WORLD IERROR)
            call check(all(blocks == right), 'gather in place')
            call MPI_Scatter(-right, n, MPI_INTEGER, MPI_IN_PLACE, n, MPI_INTEGER, 0, &
                             MPI_COMM_WORLD IERROR)
        else
            call MPI_Reduce(mine, sums, n, MPI_INTEGER, MPI_SUM, 0, MPI_COMM_WORLD IERROR)
            call MPI_Gather(mine, n, MPI_INTEGER, blocks, n, MPI_INTEGER, 0, MPI_COMM_WORLD IERROR)
            call MPI_Scatter(blocks, n, MPI_INTEGER, sums, n, MPI_INTEGER, 0, MPI_COMM_WORLD IERROR)
            call check(all(sums == -mine), 'scatter in place')
        end if
    end subroutine

    ! Each is called twice, the second time without blocking and in place.
    subroutine uneven_blocks
        integer, asynchronous, volatile :: sent(n, ranks), received(n, ranks)
        integer, asynchronous :: counts(ranks), places(ranks)
        integer :: right(n, ranks), first
        HANDLE(MPI_Request) :: request

        ! The blocks lie backwards with gaps between them, and the first is empty.
        counts = [(mod(700 * (i - 1), n), i = 1, ranks)]
        places = [(n * (ranks - i), i = 1, ranks)]
        right = -1
        do i = 1, ranks
            right(:counts(i), ranks + 1 - i) = ramp(:counts(i)) + n * i
        end do
        received = -1
        call MPI_Allgatherv(right(:, ranks - rank), counts(rank + 1), MPI_INTEGER, received, &
                            counts, places, MPI_INTEGER, MPI_COMM_WORLD IERROR)
        call check(all(received == right), 'allgatherv')
        received = -1
        received(:, ranks - rank) = right(:, ranks - rank)
        call MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, received, counts, places, &
                             MPI_INTEGER, MPI_COMM_WORLD, request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
        call check(all(received == right), 'non-blocking allgatherv in place')

        sent = reshape([(i + rank, i = 1, n * ranks)], [n, ranks])
        first = sum(counts(:rank))
        right = -1
        right(:counts(rank + 1), 1) = (ramp(:counts(rank + 1)) + first) * ranks + triangle
        received = -1
        call MPI_Reduce_scatter(sent, received, counts, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD IERROR)
        call check(all(received == right), 'uneven reduce-scatter')
        call MPI_Ireduce_scatter(MPI_IN_PLACE, sent, counts, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, &
                                 request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
        call check(all(sent(:counts(rank + 1), 1) == right(:counts(rank + 1), 1)), &
                   'non-blocking uneven reduce-scatter in place')

        counts = [(mod(500 * (i - 1 + rank), n), i = 1, ranks)]
        sent = -1
        right = -1
        do i = 1, ranks
            sent(:counts(i), ranks + 1 - i) = ramp(:counts(i)) + n * (rank * ranks + i - 1)
            right(:counts(i), ranks + 1 - i) = ramp(:counts(i)) + n * ((i - 1) * ranks + rank)
        end do
        received = -1
        call MPI_Alltoallv(sent, counts, places, MPI_INTEGER, received, counts, places, &
                           MPI_INTEGER, MPI_COMM_WORLD IERROR)
        call check(all(received == right), 'alltoallv')
        call MPI_Ialltoallv(MPI_IN_PLACE, counts, places, MPI_INTEGER, received, counts, places, &
                            MPI_INTEGER, MPI_COMM_WORLD, request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
        call check(all(received == sent), 'non-blocking alltoallv in place')

        call MPI_Barrier(MPI_COMM_WORLD IERROR)
        call MPI_Ibarrier(MPI_COMM_WORLD, request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
    end subroutine

    subroutine reduce_without_blocking(comm)
        HANDLE(MPI_Comm), intent(in) :: comm
        integer, asynchronous :: values(n)
        HANDLE(MPI_Request) :: request
#if FORM == 2008
        type(MPI_Status) :: status
#else
        integer :: status(MPI_STATUS_SIZE)
#endif
        logical :: complete

        values = ramp + rank
        call MPI_Iallreduce(MPI_IN_PLACE, values, n, MPI_INTEGER, MPI_SUM, comm, request IERROR)
        complete = .false.
        do while (.not. complete)
            call MPI_Request_get_status(request, complete, status IERROR)
        end do
#ifdef MPICH
        ! Open MPI's binding answers false whenever the status is ignored.
        complete = .false.
        call MPI_Request_get_status(request, complete, MPI_STATUS_IGNORE IERROR)
        call check(complete, 'status of a request')
#endif
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
        call check(all(values == ramp * ranks + triangle), 'non-blocking sum')
    end subroutine

    ! Each is made from the one before, and the order of the ranks is reversed on the way.
    subroutine constructors
        HANDLE(MPI_Comm) :: comms(8)
        HANDLE(MPI_Group) :: group
        integer :: last_rank, sizes(1), place(1)
        logical :: periodic(1)

        call MPI_Comm_dup(MPI_COMM_WORLD, comms(1) IERROR)
        call MPI_Comm_dup_with_info(comms(1), MPI_INFO_NULL, comms(2) IERROR)
        call MPI_Comm_split_type(comms(2), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, comms(3) IERROR)
        call MPI_Comm_split(comms(3), 0, -rank, comms(4) IERROR)
        call MPI_Comm_group(comms(4), group IERROR)
        call MPI_Comm_create(comms(4), group, comms(5) IERROR)
        call MPI_Comm_create_group(comms(5), group, 3, comms(6) IERROR)
        call MPI_Cart_create(comms(6), 2, [1, ranks], [.false., .true.], .false., comms(7) IERROR)
        call MPI_Cart_sub(comms(7), [.false., .true.], comms(8) IERROR)
        call MPI_Comm_rank(comms(8), last_rank IERROR)
        call MPI_Cart_get(comms(8), 1, sizes, periodic, place IERROR)
        call check(last_rank == ranks - 1 - rank .and. periodic(1), 'communicator')
        call reduce_without_blocking(comms(1))
        call reduce_without_blocking(comms(8))
    end subroutine

    subroutine pending_constructor
        HANDLE(MPI_Comm), asynchronous :: parent, early, late, unused, fresh
        HANDLE(MPI_Request) :: request
        integer :: members

        call MPI_Comm_dup(MPI_COMM_WORLD, parent IERROR)
        if (rank == 0) call MPI_Comm_idup(parent, early, request IERROR)
        call MPI_Comm_dup(MPI_COMM_WORLD, late IERROR)
        if (rank /= 0) call MPI_Comm_idup(parent, early, request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)
        call MPI_Comm_size(early, members IERROR)
        call check(members == ranks, 'non-blocking constructor')
        call MPI_Comm_idup(parent, unused, request IERROR)
        call MPI_Wait(request, MPI_STATUS_IGNORE IERROR)

        ! Only once both are gone does a new communicator offload non-blocking calls.
        call MPI_Comm_free(early IERROR)
        call MPI_Comm_disconnect(unused IERROR)
        call check(all(transfer([early, unused], [0]) == transfer(MPI_COMM_NULL, 0)), 'freed handle')
        ! These take the freed handles, whose use would hide a missed free.
        call PMPI_Comm_dup(MPI_COMM_SELF, early IERROR)
        call PMPI_Comm_dup(MPI_COMM_SELF, unused IERROR)
        call MPI_Comm_dup(MPI_COMM_WORLD, fresh IERROR)
        call reduce_without_blocking(fresh)
    end subroutine

    subroutine allocated_memory
        integer, pointer, contiguous :: values(:)
        type(c_ptr) :: memory

        call MPI_Alloc_mem(int(4 * n, MPI_ADDRESS_KIND), MPI_INFO_NULL, memory IERROR)
        call c_f_pointer(memory, values, [n])
        values = ramp + rank
        call MPI_Allreduce(MPI_IN_PLACE, values, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD IERROR)
        call check(all(values == ramp * ranks + triangle), 'sum in allocated memory')
        call MPI_Free_mem(values IERROR)
    end subroutine

end program
