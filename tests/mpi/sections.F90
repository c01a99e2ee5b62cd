! What only Weft's own mpi_f08 has: array sections in every kind of call, large counts, and C beside it.
#define CHECK(condition) call check(condition, __LINE__)
#define WORLD MPI_COMM_WORLD

module rules
  use mpi_f08
  use iso_c_binding
  implicit none
  integer :: rank, ranks, next, previous, i

contains

  subroutine check(condition, line)
    logical :: condition
    integer :: line
    if (condition) return
    print '(a, i0, a, i0)', 'rank ', rank, ' failed at line ', line
    error stop
  end subroutine

  function numbered(seed) result(cube)
    integer :: seed, cube(5, 4, 3)
    cube = reshape([(1000 * seed + i, i = 1, size(cube))], shape(cube))
  end function

  subroutine any_count_takes_the_first_elements_of_a_section
    integer, asynchronous :: sent(5, 4, 3), got(5, 4, 3)
    integer :: theirs(5, 4, 3), expected(5, 4, 3), flat(18), n, arrived
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    sent = numbered(rank)
    theirs = numbered(previous)
    do n = 0, 18
      got = -1
      call MPI_Irecv(got(2:3, 2:, :), n, MPI_INTEGER, previous, n, WORLD, requests(1))
      call MPI_Isend(sent(5:1:-2, ::2, :), n, MPI_INTEGER, next, n, WORLD, requests(2))
      call MPI_Waitall(2, requests, statuses)
      call MPI_Get_count(statuses(1), MPI_INTEGER, arrived)
      flat = pack(theirs(5:1:-2, ::2, :), .true.)
      flat(n + 1:) = -1
      expected = -1
      expected(2:3, 2:, :) = reshape(flat, [2, 3, 3])
      CHECK(all(got == expected) .and. arrived == n)
    end do
  end subroutine

  subroutine a_component_is_a_section_too
    type particle
      integer :: id
      complex(8) :: phase
    end type
    type(particle), asynchronous :: cloud(4)
    type(MPI_Request) :: request
    cloud = particle(7, 0)
    call MPI_Irecv(cloud%phase, 5, MPI_DOUBLE_PRECISION, previous, 0, WORLD, request)
    call MPI_Send([1d0, 2d0, 3d0, 4d0, 5d0], 5, MPI_DOUBLE_PRECISION, next, 0, WORLD)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    CHECK(all(abs(cloud%phase - [(1, 2), (3, 4), (5, 0), (0, 0)]) < 0.1) .and. all(cloud%id == 7))
  end subroutine

  subroutine a_datatype_applies_to_the_elements_side_by_side
    integer, asynchronous :: long(2, 300), got(3)
    type(MPI_Datatype) :: scattered
    type(MPI_Request) :: request
    long(1, :) = [(i, i = 1, 300)]
    long(2, :) = -1
    call MPI_Type_create_indexed_block(3, 1, [299, 0, 70], MPI_INTEGER, scattered)
    call MPI_Type_commit(scattered)
    call MPI_Isend(long(1, :), 1, scattered, next, 0, WORLD, request)
    call MPI_Recv(got, 3, MPI_INTEGER, previous, 0, WORLD, MPI_STATUS_IGNORE)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    CHECK(all(got == [300, 1, 71]))
    call MPI_Sendrecv((got([3, 1, 2])), 3, MPI_INTEGER, next, 0, long(2, :), 1, scattered, previous, 0, WORLD, &
                      MPI_STATUS_IGNORE)
    CHECK(all(long(2, [300, 1, 71]) == [71, 300, 1]) .and. count(long == -1) == 297)
    call MPI_Type_free(scattered)
  end subroutine

  subroutine collectives_take_sections_in_every_form
    integer, asynchronous :: grid(3, 8)
    type(MPI_Request) :: request
    integer :: round
    grid = 1
    call MPI_Allgather(rank, 1, MPI_INTEGER, grid(3, :), 1, MPI_INTEGER, WORLD)
    CHECK(all(grid(3, :ranks) == [(i, i = 0, ranks - 1)]) .and. all(grid(:2, :) == 1))
    call MPI_Iallreduce(grid(1, :), grid(2, :), 4, MPI_INTEGER, MPI_SUM, WORLD, request)
    ! The count leaves this element to the program.
    grid(2, 8) = 42
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    CHECK(all(grid(2, :) == [ranks, ranks, ranks, ranks, 1, 1, 1, 42]))
    call MPI_Allreduce_init(MPI_IN_PLACE, grid(1, :), 8, MPI_INTEGER, MPI_SUM, WORLD, MPI_INFO_NULL, request)
    do round = 1, 3
      grid(1, :) = round
      call MPI_Start(request)
      call MPI_Wait(request, MPI_STATUS_IGNORE)
      CHECK(all(grid(1, :) == round * ranks))
    end do
    call MPI_Request_free(request)
  end subroutine

  subroutine a_section_may_be_unset_and_an_ignored_buffer_unallocated
    integer, allocatable :: fresh(:, :), only_at_root(:, :)
    allocate(fresh(2, 5))
    if (rank == 0) fresh = 0
    call MPI_Bcast(fresh(1, :), 5, MPI_INTEGER, 0, WORLD)
    CHECK(all(fresh(1, :) == 0))
    if (rank == 0) allocate(only_at_root(5, ranks))
    call MPI_Gather(fresh(1, :), 5, MPI_INTEGER, only_at_root, 5, MPI_INTEGER, 0, WORLD)
    if (rank == 0) CHECK(all(only_at_root == 0))
  end subroutine

  subroutine so_do_windows
    integer, asynchronous :: cells(4), grid(2, 4)
    type(MPI_Win) :: window
    cells = 10
    grid = reshape([(i, i = 1, 8)], shape(grid))
    call MPI_Win_create(cells, 16_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, WORLD, window)
    call MPI_Win_fence(0, window)
    call MPI_Accumulate(grid(1, :), 4, MPI_INTEGER, next, 0_MPI_ADDRESS_KIND, 4, MPI_INTEGER, MPI_SUM, window)
    call MPI_Win_fence(0, window)
    call MPI_Get(grid(2, :), 4, MPI_INTEGER, next, 0_MPI_ADDRESS_KIND, 4, MPI_INTEGER, window)
    call MPI_Win_fence(0, window)
    call MPI_Win_free(window)
    CHECK(all(grid(2, :) == [11, 13, 15, 17]) .and. all(grid(1, :) == [1, 3, 5, 7]))
  end subroutine

  subroutine a_section_that_will_not_do_is_refused
    integer, asynchronous :: grid(2, 4)
    character(MPI_MAX_ERROR_STRING) :: text
    type(MPI_Request) :: request
    type(MPI_Win) :: window
    integer :: code, length
    call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN)
    call MPI_Irecv(grid(1, :), 5, MPI_INTEGER, previous, 0, WORLD, request, code)
    call MPI_Error_string(code, text, length)
    CHECK(index(text, 'MPI_ERR_BUFFER') == 1 .and. index(text, 'MPI_Irecv') > 0)
    call MPI_Recv(grid(1, :), 5, MPI_INTEGER, previous, 0, WORLD, MPI_STATUS_IGNORE, code)
    CHECK(code /= MPI_SUCCESS)
    call MPI_Win_create(grid(1, :), 16_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, WORLD, window, code)
    call MPI_Error_string(code, text, length)
    CHECK(index(text, 'must be contiguous') > 0)
    call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL)
  end subroutine

  subroutine large_counts_and_keywords_choose_the_procedure
    integer(MPI_COUNT_KIND) :: bytes
    type(MPI_Datatype) :: vast
    integer :: got
    call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_INTEGER, vast)
    call MPI_Type_size(datatype=vast, size=bytes)
    call MPI_Type_free(vast)
    call MPI_Allreduce(sendbuf=1, recvbuf=got, count=1_MPI_COUNT_KIND, datatype=MPI_INTEGER, op=MPI_SUM, comm=WORLD)
    CHECK(bytes == 2_MPI_COUNT_KIND**35 .and. got == ranks)
  end subroutine

  subroutine receive_into(cell)
    integer, asynchronous :: cell
    type(MPI_Request) :: request
    cell = -1
    call MPI_Irecv(cell, 1, MPI_INTEGER, previous, 0, WORLD, request)
    CHECK(cell == -1)
    call MPI_Barrier(WORLD)
    call MPI_Send(rank, 1, MPI_INTEGER, next, 0, WORLD)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    CHECK(cell == previous)
  end subroutine

  subroutine negate(userbuf, datatype, count, filebuf, position, state, code)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count, code
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    integer, pointer :: from(:), to(:)
    call c_f_pointer(userbuf, from, [position + count])
    call c_f_pointer(filebuf, to, [count])
    to = int(state) * from(position + 1:)
    code = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
  end subroutine

  subroutine measure(datatype, extent, state, code)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: code
    extent = 4
    code = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == -1)
  end subroutine

  subroutine a_representation_calls_back
    type(MPI_File) :: file
    integer :: got(2)
    call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, negate, measure, -1_MPI_ADDRESS_KIND)
    call MPI_File_open(WORLD, 'negated.bin', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_set_view(file, 8_MPI_OFFSET_KIND * rank, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL)
    call MPI_File_write(file, [3, 4], 2, MPI_INTEGER, MPI_STATUS_IGNORE)
    call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, got, 2, MPI_INTEGER, MPI_STATUS_IGNORE)
    call MPI_File_close(file)
    CHECK(all(got == [-3, -4]))
  end subroutine

  subroutine c_shares_handles_and_hears_of_calls
    interface
      logical(c_bool) function c_agrees(world, ignored, status) bind(c)
        import
        type(MPI_Comm) :: world
        type(MPI_Status) :: ignored, status
      end function
    end interface
    character(6) :: words(2, 3)
    type(MPI_Status) :: status
    type(MPI_Comm) :: children
    status%MPI_TAG = 5
    CHECK(logical(c_agrees(WORLD, MPI_STATUS_IGNORE, status)))
    words = reshape([character(6) :: ' -a', '-b', 'two', ' ', ' ', 'unused'], shape(words))
    call MPI_Comm_spawn_multiple(2, ['one  ', 'other'], words, [1, 1], [MPI_INFO_NULL, MPI_INFO_ENV], 0, WORLD, &
                                 children, MPI_ERRCODES_IGNORE)
    CHECK(children == MPI_COMM_SELF)
  end subroutine
end module

program sections
  use rules
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: library
  integer :: length, cell
  call MPI_Init()
  call MPI_Comm_rank(WORLD, rank)
  call MPI_Comm_size(WORLD, ranks)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  CHECK(MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING)
  call any_count_takes_the_first_elements_of_a_section
  call a_component_is_a_section_too
  call a_datatype_applies_to_the_elements_side_by_side
  call collectives_take_sections_in_every_form
  call so_do_windows
  call a_section_may_be_unset_and_an_ignored_buffer_unallocated
  call a_section_that_will_not_do_is_refused
  call large_counts_and_keywords_choose_the_procedure
  call receive_into(cell)
  call a_representation_calls_back
  call c_shares_handles_and_hears_of_calls
  call MPI_Get_library_version(library, length)
  if (rank == 0) print '(i0, 2a)', ranks, ' ranks on ', trim(library)
  call MPI_Finalize()
end program
