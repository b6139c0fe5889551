entry @branches(%arg0: tile<ptr<f32>>, %arg1: tile<i32>, %arg2: tile<i32>, %arg3: tile<ptr<f32>>, %arg4: tile<i32>, %arg5: tile<i32>, %arg6: tile<i32>) optimization_hints=<default = {}> {
  %0 = make_token : token
  %cst_1_i32 = constant <i32: 1> : tile<i32>
  %cst_1_i32_0 = constant <i32: 1> : tile<i32>
  %assume = assume bounded<0, ?>, %arg1 : tile<i32>
  %assume_1 = assume bounded<0, ?>, %arg4 : tile<i32>
  %blockId_x, %blockId_y, %blockId_z = get_tile_block_id : tile<i32>
  %tview = make_tensor_view %arg0, shape = [%assume], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
  %pview = make_partition_view %tview : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
  %tile, %result_token = load_view_tko weak %pview[%blockId_x] token = %0 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> tile<64xf32>, token
  %1 = join_tokens %0, %result_token : token
  %cst_3_i32 = constant <i32: 3> : tile<i32>
  %2 = cmpi greater_than %arg6, %cst_3_i32, signed : tile<i32> -> tile<i1>
  %3:3 = if %2 -> (token, token, token) {
    %cst_1_f32 = constant <f32: 1.000000e+00> : tile<64xf32>
    %9 = addf %tile, %cst_1_f32  : tile<64xf32>
    %tview_9 = make_tensor_view %arg0, shape = [%assume], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
    %pview_10 = make_partition_view %tview_9 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
    %10 = store_view_tko weak %9, %pview_10[%blockId_x] token = %1 : tile<64xf32>, partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
    yield %10, %10, %0 : token, token, token
  } else {
    %cst_0_i32 = constant <i32: 0> : tile<i32>
    %9 = cmpi less_than %arg6, %cst_0_i32, signed : tile<i32> -> tile<i1>
    if %9 {
      return
    } else {
    }
    %tview_9 = make_tensor_view %arg3, shape = [%assume_1], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
    %pview_10 = make_partition_view %tview_9 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
    %10 = store_view_tko weak %tile, %pview_10[%blockId_x] token = %0 : tile<64xf32>, partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
    yield %1, %0, %10 : token, token, token
  }
  %tview_2 = make_tensor_view %arg0, shape = [%assume], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
  %pview_3 = make_partition_view %tview_2 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
  %tile_4, %result_token_5 = load_view_tko weak %pview_3[%blockId_x] token = %3#1 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> tile<64xf32>, token
  %4 = join_tokens %3#0, %result_token_5 : token
  %cst_7_i32 = constant <i32: 7> : tile<i32>
  %5 = cmpi greater_than %arg6, %cst_7_i32, signed : tile<i32> -> tile<i1>
  if %5 {
    %tview_9 = make_tensor_view %arg3, shape = [%assume_1], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
    %pview_10 = make_partition_view %tview_9 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
    %9 = store_view_tko weak %tile_4, %pview_10[%blockId_x] token = %3#2 : tile<64xf32>, partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
  } else {
  }
  %cst_1_i32_6 = constant <i32: 1> : tile<i32>
  %6 = addi %blockId_x, %cst_1_i32_6 : tile<i32>
  %reduce = reduce %tile_4 dim=0 identities=[0.000000e+00 : f32] : tile<64xf32> -> tile<f32> 
  (%reduce_lhs: tile<f32>, %reduce_rhs: tile<f32>) {
    %9 = addf %reduce_lhs, %reduce_rhs  : tile<f32>
    yield %9 : tile<f32>
  }
  %reshape = reshape %reduce : tile<f32> -> tile<1xf32>
  %bcast = broadcast %reshape : tile<1xf32> -> tile<64xf32>
  %7 = addf %tile_4, %bcast  : tile<64xf32>
  %tview_7 = make_tensor_view %arg0, shape = [%assume], strides = [1] : tile<i32> -> tensor_view<?xf32, strides=[1]>
  %pview_8 = make_partition_view %tview_7 : partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>
  %8 = store_view_tko weak %7, %pview_8[%6] token = %4 : tile<64xf32>, partition_view<tile=(64), tensor_view<?xf32, strides=[1]>>, tile<i32> -> token
  return
}
