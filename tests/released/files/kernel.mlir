// Tile IR. Each store takes the token from before the loop, which is safe while the tiles differ.
// With %half as the index, trips 1 and 2 race.
entry @loop_stores(%x: tile<ptr<f32>>, %n: tile<i32>) {
  %0 = make_token : token
  %one = constant <i32: 1> : tile<i32>
  %two = constant <i32: 2> : tile<i32>
  %five = constant <i32: 5> : tile<i32>
  %value = constant <f32: 1.000000e+00> : tile<1xf32>
  %tview = make_tensor_view %x, shape = [%n], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
  %pview = make_partition_view %tview : partition_view<tile=(1), tensor_view<?xf32, strides=[1]>>
  for %i in (%one to %five, step %one) : tile<i32> {
    %next = addi %i, %one : tile<i32>
    %half = divi %next, %two signed : tile<i32>
    %stored = store_view_tko weak %value, %pview[%i] token = %0 : tile<1xf32>, partition_view<tile=(1), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
    continue
  }
  return
}
