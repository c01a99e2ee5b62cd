! Prints, writes a file, and ends as its argument says. It calls MPICH's C ABI, and so needs no bindings.
program last_words
    use, intrinsic :: iso_c_binding
    implicit none
    interface
        subroutine init(argc, argv) bind(c, name='MPI_Init')
            import
            type(c_ptr), value :: argc, argv
        end subroutine
        subroutine abort_job(comm, code) bind(c, name='MPI_Abort')
            import
            integer(c_int), value :: comm, code
        end subroutine
    end interface
    integer(c_int), parameter :: world = int(z'44000000')
    character(16) :: how

    call get_command_argument(1, how)
    call init(c_null_ptr, c_null_ptr)
    print '(a)', 'a whole line'
    write (*, '(a)', advance='no') 'no newline'
    open (10, file='file')
    write (10, '(a)') 'a file'
    if (how == 'abort') call abort_job(world, 3)
    if (how == 'nested') print *, aborting()
    call kill(getpid(), 9)
contains
    ! The unit of the statement that calls this stays locked.
    integer function aborting()
        call abort_job(world, 3)
        aborting = 0
    end function
end program
