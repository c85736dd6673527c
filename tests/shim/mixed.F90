! Starts MPI through C, as a program with a C main does, and then makes the Fortran call -DCALL.
program mixed
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none
    interface
        subroutine c_init(argc, argv) bind(c, name='MPI_Init')
            import c_ptr
            type(c_ptr), value :: argc, argv
        end subroutine
    end interface
    type(MPI_Status) :: status
    type(c_ptr) :: memory
    logical :: complete

    call c_init(c_null_ptr, c_null_ptr)
    call CALL
    call MPI_Finalize()
end program
