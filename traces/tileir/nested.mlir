entry @nested(%arg0: tile<ptr<f32>>, %arg1: tile<i32>, %arg2: tile<i32>, %arg3: tile<ptr<f32>>, %arg4: tile<i32>, %arg5: tile<i32>, %arg6: tile<i32>) optimization_hints=<default = {}> {
  %0 = make_token : token
  %cst_1_i32 = constant <i32: 1> : tile<i32>
  %cst_1_i64 = constant <i64: 1> : tile<64xi64>
  %cst_1_i64_0 = constant <i64: 1> : tile<64xi64>
  %assume = assume bounded<0, ?>, %arg1 : tile<i32>
  %assume_1 = assume bounded<0, ?>, %arg4 : tile<i32>
  %cst_1_i32_2 = constant <i32: 1> : tile<i32>
  %cst_5_i32 = constant <i32: 5> : tile<i32>
  %cst_1_i32_3 = constant <i32: 1> : tile<i32>
  %cst_1_f32 = constant <f32: 1.000000e+00> : tile<64xf32>
  %tview = make_tensor_view %arg3, shape = [%assume_1], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
  %pview = make_partition_view %tview : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
  %cst_0_i32 = constant <i32: 0> : tile<i32>
  %cst_1_i32_4 = constant <i32: 1> : tile<i32>
  %cst_64_i32 = constant <i32: 64> : tile<i32>
  %1 = iota : tile<64xi32>
  %2 = exti %assume signed : tile<i32> -> tile<i64>
  %reshape = reshape %2 : tile<i64> -> tile<1xi64>
  %bcast = broadcast %reshape : tile<1xi64> -> tile<64xi64>
  %reshape_5 = reshape %arg0 : tile<ptr<f32>> -> tile<1xptr<f32>>
  %bcast_6 = broadcast %reshape_5 : tile<1xptr<f32>> -> tile<64xptr<f32>>
  %cst_0_f32 = constant <f32: 0.000000e+00> : tile<f32>
  %reshape_7 = reshape %cst_0_f32 : tile<f32> -> tile<1xf32>
  %bcast_8 = broadcast %reshape_7 : tile<1xf32> -> tile<64xf32>
  %cst_1_f32_9 = constant <f32: 1.000000e+00> : tile<64xf32>
  %3 = exti %assume signed : tile<i32> -> tile<i64>
  %reshape_10 = reshape %3 : tile<i64> -> tile<1xi64>
  %bcast_11 = broadcast %reshape_10 : tile<1xi64> -> tile<64xi64>
  %reshape_12 = reshape %arg0 : tile<ptr<f32>> -> tile<1xptr<f32>>
  %bcast_13 = broadcast %reshape_12 : tile<1xptr<f32>> -> tile<64xptr<f32>>
  %for:2 = for %loopIdx in (%cst_1_i32_2 to %cst_5_i32, step %cst_1_i32_3) : tile<i32> iter_values(%iterArg0 = %0, %iterArg1 = %0) -> (token, token) {
    %4 = store_view_tko weak %cst_1_f32, %pview[%loopIdx] token = %0 : tile<64xf32>, partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
    %5 = muli %loopIdx, %arg6 : tile<i32>
    %for_14:2 = for %loopIdx_15 in (%cst_0_i32 to %arg6, step %cst_1_i32_4) : tile<i32> iter_values(%iterArg0_16 = %iterArg0, %iterArg1_17 = %iterArg1) -> (token, token) {
      %6 = addi %5, %loopIdx_15 : tile<i32>
      %7 = muli %6, %cst_64_i32 : tile<i32>
      %reshape_18 = reshape %7 : tile<i32> -> tile<1xi32>
      %bcast_19 = broadcast %reshape_18 : tile<1xi32> -> tile<64xi32>
      %8 = addi %bcast_19, %1 : tile<64xi32>
      %9 = exti %8 signed : tile<64xi32> -> tile<64xi64>
      %10 = cmpi less_than %9, %bcast, unsigned : tile<64xi64> -> tile<64xi1>
      %11 = muli %9, %cst_1_i64 : tile<64xi64>
      %12 = offset %bcast_6, %11 : tile<64xptr<f32>>, tile<64xi64> -> tile<64xptr<f32>>
      %result, %result_token = load_ptr_tko weak %12, %10, %bcast_8 token=%iterArg1_17 : tile<64xptr<f32>>, tile<64xi1>, tile<64xf32> -> tile<64xf32>, token
      %13 = join_tokens %iterArg0_16, %result_token : token
      %14 = addf %result, %cst_1_f32_9  : tile<64xf32>
      %15 = exti %8 signed : tile<64xi32> -> tile<64xi64>
      %16 = cmpi less_than %15, %bcast_11, unsigned : tile<64xi64> -> tile<64xi1>
      %17 = muli %15, %cst_1_i64_0 : tile<64xi64>
      %18 = offset %bcast_13, %17 : tile<64xptr<f32>>, tile<64xi64> -> tile<64xptr<f32>>
      %19 = store_ptr_tko weak %18, %14, %16 token=%13 : tile<64xptr<f32>>, tile<64xf32>, tile<64xi1> -> token
      continue %19, %19 : token, token
    }
    continue %for_14#0, %for_14#1 : token, token
  }
  return
}
