entry @spin(%arg0: tile<ptr<f32>>, %arg1: tile<i32>, %arg2: tile<i32>, %arg3: tile<ptr<f32>>, %arg4: tile<i32>, %arg5: tile<i32>, %arg6: tile<i32>) optimization_hints=<default = {}> {
  %0 = make_token : token
  %cst_1_i32 = constant <i32: 1> : tile<i32>
  %cst_1_i64 = constant <i64: 1> : tile<i64>
  %cst_1_i64_0 = constant <i64: 1> : tile<i64>
  %assume = assume bounded<0, ?>, %arg1 : tile<i32>
  %assume_1 = assume bounded<0, ?>, %arg4 : tile<i32>
  %cst_0_f32 = constant <f32: 0.000000e+00> : tile<f32>
  %cst_1_f32 = constant <f32: 1.000000e+00> : tile<f32>
  %1 = exti %assume_1 signed : tile<i32> -> tile<i64>
  %cst_0_i64 = constant <i64: 0> : tile<i64>
  %2 = cmpi less_than %cst_0_i64, %1, unsigned : tile<i64> -> tile<i1>
  %cst_0_i64_2 = constant <i64: 0> : tile<i64>
  %3 = muli %cst_0_i64_2, %cst_1_i64 : tile<i64>
  %4 = offset %arg3, %3 : tile<ptr<f32>>, tile<i64> -> tile<ptr<f32>>
  %cst_0_f32_3 = constant <f32: 0.000000e+00> : tile<f32>
  %5:3 = loop iter_values(%arg7 = %0, %arg8 = %0, %arg9 = %0) : token, token, token -> token, token, token {
    %14 = join_tokens %arg7, %arg8, %arg9 : token
    %result_10, %result_token_11 = atomic_cas_tko acquire device %4, %cst_0_f32, %cst_1_f32, %2 token=%14 : tile<ptr<f32>>, tile<f32>, tile<i1> -> tile<f32>, token
    %15 = cmpf not_equal unordered %result_10, %cst_0_f32_3 : tile<f32> -> tile<i1>
    if %15 {
    } else {
      break %result_token_11, %result_token_11, %result_token_11 : token, token, token
    }
    continue %result_token_11, %result_token_11, %result_token_11 : token, token, token
  }
  %cst_0_i32 = constant <i32: 0> : tile<i32>
  %cst_2_i32 = constant <i32: 2> : tile<i32>
  %tview = make_tensor_view %arg0, shape = [%assume], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
  %pview = make_partition_view %tview : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
  %cst_2_f32 = constant <f32: 2.000000e+00> : tile<64xf32>
  %tview_4 = make_tensor_view %arg0, shape = [%assume], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
  %pview_5 = make_partition_view %tview_4 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
  %cst_1_i32_6 = constant <i32: 1> : tile<i32>
  %6:3 = loop iter_values(%arg7 = %cst_0_i32, %arg8 = %0, %arg9 = %0) : tile<i32>, token, token -> tile<i32>, token, token {
    %14 = cmpi less_than %arg7, %arg6, signed : tile<i32> -> tile<i1>
    if %14 {
    } else {
      break %arg7, %arg8, %arg9 : tile<i32>, token, token
    }
    %15 = cmpi equal %arg7, %cst_2_i32, signed : tile<i32> -> tile<i1>
    if %15 {
      %cst_2_i32_11 = constant <i32: 2> : tile<i32>
      %22 = addi %arg7, %cst_2_i32_11 : tile<i32>
      continue %22, %arg8, %arg9 : tile<i32>, token, token
    } else {
    }
    %16 = join_tokens %arg9, %5#1 : token
    %tile, %result_token_10 = load_view_tko weak %pview[%arg7] token = %16 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> tile<64xf32>, token
    %17 = join_tokens %arg8, %result_token_10 : token
    %18 = mulf %tile, %cst_2_f32  : tile<64xf32>
    %19 = join_tokens %17, %5#1 : token
    %20 = store_view_tko weak %18, %pview_5[%arg7] token = %19 : tile<64xf32>, partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
    %21 = addi %arg7, %cst_1_i32_6 : tile<i32>
    continue %21, %20, %20 : tile<i32>, token, token
  }
  %cst_0_f32_7 = constant <f32: 0.000000e+00> : tile<f32>
  %7 = exti %assume_1 signed : tile<i32> -> tile<i64>
  %cst_0_i64_8 = constant <i64: 0> : tile<i64>
  %8 = cmpi less_than %cst_0_i64_8, %7, unsigned : tile<i64> -> tile<i1>
  %cst_0_i64_9 = constant <i64: 0> : tile<i64>
  %9 = muli %cst_0_i64_9, %cst_1_i64_0 : tile<i64>
  %10 = offset %arg3, %9 : tile<ptr<f32>>, tile<i64> -> tile<ptr<f32>>
  %11 = join_tokens %5#0, %5#1, %5#2, %6#1 : token
  %result, %result_token = atomic_rmw_tko release device %10, xchg, %cst_0_f32_7, %8 token=%11 : tile<ptr<f32>>, tile<f32>, tile<i1> -> tile<f32>, token
  %12 = join_tokens %0, %result_token, %5#1, %6#1 : token
  %13 = print_tko "%d\0A", %6#0 token=%12 : tile<i32> -> token
  return
}
