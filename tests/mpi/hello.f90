! The least that shows which library a Fortran program has got.
program hello
  use mpi_f08
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: library
  integer :: ranks, length
  call MPI_Init()
  ranks = 1
  call MPI_Allreduce(MPI_IN_PLACE, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Get_library_version(library, length)
  if (MPI_COMM_WORLD /= MPI_COMM_SELF) print '(i0, 2a)', ranks, ' ranks on ', trim(library)
  call MPI_Finalize()
end program
